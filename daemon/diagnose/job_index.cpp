#include "daemon/diagnose/job_index.h"

namespace ncclwatch::diagnose {
namespace {

// Replays are only seen once they run, and their order among other launches is not known.
bool is_queued_work(const Operation& operation) {
  return lane_of(operation.type) != Lane::host_call && operation.graph_site == 0;
}

// Teardown waits for the communicator's queued work; other host calls do not.
bool follows_its_communicator(const Operation& operation) {
  return is_queued_work(operation) || operation.type == OpType::Finalize || operation.type == OpType::Destroy;
}

void order_by_stream_and_communicator(std::vector<Launch>& launches) {
  std::map<std::uint64_t, const Launch*> last_on_stream;
  std::map<CommId, const Launch*> last_on_communicator;
  for (Launch& launch : launches) {
    const auto follow = [&launch](const Launch* earlier) {
      if (earlier != nullptr && std::ranges::find(launch.behind, earlier) == launch.behind.end()) {
        launch.behind.push_back(earlier);
      }
    };
    for (const Operation& operation : launch.operations) {
      if (is_queued_work(operation) && operation.stream != 0) follow(last_on_stream[operation.stream]);
      if (follows_its_communicator(operation)) follow(last_on_communicator[operation.comm]);
    }
    for (const Operation& operation : launch.operations) {
      if (!is_queued_work(operation)) continue;
      last_on_stream[operation.stream] = &launch;
      last_on_communicator[operation.comm] = &launch;
    }
  }
}

// A host that runs ahead enters a launch long before its turn, and that time is no stall.
Time last_movement(const Launch& launch) {
  const Operation& own = launch.first();
  Time since = std::max(own.entered_at, own.started_at.value_or(own.entered_at));
  if (!launch.behind.empty() || !follows_its_communicator(own)) return since;
  for (const Operation& earlier : std::span(launch.rank->operations.data(), &own)) {
    // One that has not started may have been waiting on an event from any other stream.
    const bool held_it_up = !own.started_at || earlier.comm == own.comm || earlier.stream == own.stream;
    if (held_it_up && earlier.completed_at) since = std::max(since, *earlier.completed_at);
  }
  return since;
}

}  // namespace

JobIndex::JobIndex(const Job& job) : job_(job) {
  for (const Rank& rank : job.ranks) {
    for (const Communicator& view : rank.communicators) communicators_[view.id][view.rank] = {&rank, &view};
  }
  unfinished_.reserve(job.ranks.size());
  for (const Rank& rank : job.ranks) unfinished_.push_back(find_unfinished(rank));
}

const Members& JobIndex::members(CommId comm) const {
  static const Members none;
  const auto found = communicators_.find(comm);
  return found != communicators_.end() ? found->second : none;
}

const std::vector<Launch>& JobIndex::unfinished(const Rank& rank) const {
  return unfinished_[&rank - job_.ranks.data()];
}

std::vector<const Launch*> JobIndex::stalled(Time now, Duration least) const {
  std::vector<const Launch*> found;
  for (const std::vector<Launch>& launches : unfinished_) {
    for (const Launch& launch : launches) {
      if (!launch.rank->exited_at && launch.behind.empty() && now - launch.since >= least) {
        found.push_back(&launch);
      }
    }
  }
  std::ranges::stable_sort(found, {}, &Launch::since);
  return found;
}

std::vector<Launch> JobIndex::find_unfinished(const Rank& rank) const {
  std::vector<Launch> launches;
  if (has_finished_all(rank)) return launches;
  for (const auto operations : launches_of(rank)) {
    if (std::ranges::any_of(operations, [this](const Operation& each) { return is_unfinished(each); })) {
      launches.push_back({.rank = &rank, .operations = operations});
    }
  }
  order_by_stream_and_communicator(launches);
  for (Launch& launch : launches) launch.since = last_movement(launch);
  return launches;
}

bool JobIndex::is_unfinished(const Operation& operation) const {
  if (is_pending(operation)) return true;
  if (operation.gpu_observed || !needs_all_members(operation.type)) return false;
  // The GPU cannot be seen, but a collective that a member has not issued cannot have finished.
  const Members& all = members(operation.comm);
  const auto has_aborted = [](const auto& entry) { return entry.second.view->state == CommState::aborted; };
  const auto lags = [&](const auto& entry) {
    return position_in(*entry.second.view, channel_of(operation)).issued < operation.seq;
  };
  return std::ranges::any_of(all, lags) && std::ranges::none_of(all, has_aborted);
}

std::vector<std::span<const Operation>> launches_of(const Rank& rank) {
  std::vector<std::span<const Operation>> launches;
  launches.reserve(rank.operations.size());
  for (const Operation& operation : rank.operations) {
    if (!launches.empty() && launches.back().front().launch == operation.launch) {
      launches.back() = {launches.back().data(), launches.back().size() + 1};
    } else {
      launches.emplace_back(&operation, 1);
    }
  }
  return launches;
}

bool needs_all_members(OpType type) {
  return type == OpType::AllReduce || type == OpType::AllGather || type == OpType::ReduceScatter ||
         type == OpType::AlltoAll;
}

}  // namespace ncclwatch::diagnose
