#include "lib/judge/graph/job_index.h"

#include <array>
#include <limits>

#include "lib/judge/graph/mixed_forms.h"

namespace ncclwatch::judge {
namespace {

// Few of a large communicator's members may be in sight.
constexpr int kMaxMembersExpected = 16;

// Replays are only seen once they run, and their order among other launches is not known.
bool is_queued_work(const Operation& operation) {
  return lane_of(operation.type) != Lane::host_call && operation.graph_site == 0;
}

// Teardown waits for the communicator's queued work; other host calls do not.
bool follows_its_communicator(const Operation& operation) {
  return is_queued_work(operation) || has_trait(operation.type, proto::kDrains);
}

// NCCL runs a communicator's launches one at a time, and likewise those of a whole family.
class Queues {
 public:
  explicit Queues(const Rank& rank) {
    std::map<std::uint32_t, CommId> heads;
    for (const Communicator& view : rank.communicators) {
      if (view.family != 0) heads_.emplace(view.id, heads.try_emplace(view.family, view.id).first->second);
    }
  }

  CommId of(const Operation& operation) const {
    const auto found = heads_.find(operation.comm);
    return found != heads_.end() ? found->second : operation.comm;
  }

 private:
  std::map<CommId, CommId> heads_;
};

void order_by_stream_and_communicator(const Queues& queues, std::span<Launch> launches) {
  std::array<std::byte, 1024> room;  // Spares most ranks the heap.
  std::pmr::monotonic_buffer_resource memory(room.data(), room.size());
  std::pmr::map<std::uint64_t, const Launch*> last_on_stream(&memory);
  std::pmr::map<CommId, const Launch*> last_on_communicator(&memory);
  for (Launch& launch : launches) {
    const auto follow = [&launch](const Launch* earlier) {
      if (earlier != nullptr && std::ranges::find(launch.behind, earlier) == launch.behind.end()) {
        launch.behind.push_back(earlier);
      }
    };
    for (const Operation& operation : launch.operations) {
      if (is_queued_work(operation) && operation.stream != 0) follow(last_on_stream[operation.stream]);
      if (follows_its_communicator(operation)) follow(last_on_communicator[queues.of(operation)]);
    }
    for (const Operation& operation : launch.operations) {
      if (!is_queued_work(operation)) continue;
      last_on_stream[operation.stream] = &launch;
      last_on_communicator[queues.of(operation)] = &launch;
    }
  }
}

// A host that runs ahead enters a launch long before its turn, and that time is no stall.
Time last_movement(const Queues& queues, const Launch& launch) {
  const Operation& own = launch.first();
  // The start marker comes before the call, which may spend a long time connecting.
  Time since = *std::max({std::optional(own.entered_at), own.started_at, own.returned_at});
  if (!launch.behind.empty() || !follows_its_communicator(own)) return since;
  for (const Operation& earlier : std::span(launch.rank->operations.data(), &own)) {
    // One that has not started may have been waiting on an event from any other stream.
    const bool held_it_up =
        !own.started_at || earlier.stream == own.stream || queues.of(earlier) == queues.of(own);
    if (held_it_up && earlier.completed_at) since = std::max(since, *earlier.completed_at);
  }
  return since;
}

// After an abort, nothing is waited for.
std::uint64_t issued_by_all(Members members, const Channel& channel) {
  constexpr std::uint64_t kEverything = std::numeric_limits<std::uint64_t>::max();
  std::uint64_t least = kEverything;
  for (const Member& member : members) {
    if (member.view->state == CommState::aborted) return kEverything;
    least = std::min(least, position_in(*member.view, channel).issued);
  }
  return least;
}

}  // namespace

const Member* find_member(Members members, int number) {
  const auto found = std::ranges::lower_bound(members, number, {}, &Member::number);
  return found != members.end() && found->number == number ? &*found : nullptr;
}

Position replays_in(const Communicator& view, const Channel& channel) {
  const Position all = total_in(view, channel);
  const Position eager = position_in(view, all.channel);
  return {all.channel, all.issued - eager.issued, all.completed - eager.completed};
}

JobIndex::JobIndex(const Job& job) : job_(job) {
  find_members();
  unfinished_.reserve(job.ranks.size());
  for (const Rank& rank : job.ranks) {
    spans_nodes_ = spans_nodes_ || rank.node != job.ranks.front().node;
    unfinished_.push_back(find_unfinished(rank));
  }
}

void JobIndex::add_memberships(const Rank& rank) {
  for (const Communicator& view : rank.communicators) {
    Entry& entry = communicators_[view.id];
    if (entry.members.empty()) entry.members.reserve(std::clamp(view.size, 1, kMaxMembersExpected));
    Member& member = entry.members.emplace_back(Member{view.rank, &rank, &view});
    for (const Position& position : view.positions) {
      const Channel& channel = position.channel;
      member.has_graphs |= channel.graph_site != 0 || position.forgotten_replays != 0;
      entry.is_replayed |= channel.graph_site != 0;
      entry.has_collectives |= channel.lane == Lane::collective;
      entry.has_transfers |= is_transfer(channel.lane);
    }
    entry.is_troubled |= view.error != 0 || view.state == CommState::failed;
  }
}

void JobIndex::find_members() {
  for (const Rank& rank : job_.ranks) add_memberships(rank);
  for (auto& [comm, entry] : communicators_) {
    if (entry.is_troubled) troubled_.push_back(comm);
    if (entry.is_replayed) replayed_.push_back(comm);
    std::vector<Member>& members = entry.members;
    if (!std::ranges::is_sorted(members, {}, &Member::number)) {
      std::ranges::stable_sort(members, {}, &Member::number);
    }
    members.erase(std::ranges::unique(members, {}, &Member::number).begin(), members.end());
  }
  std::ranges::sort(troubled_);
  std::ranges::sort(replayed_);
}

Members JobIndex::members(CommId comm) const {
  const auto found = communicators_.find(comm);
  return found != communicators_.end() ? found->second.members : Members();
}

bool JobIndex::is_numbered_alike(CommId comm) const {
  const auto found = communicators_.find(comm);
  if (found == communicators_.end()) return true;
  const Entry& entry = found->second;
  if (!entry.is_mixed)
    entry.is_mixed = entry.has_collectives && entry.has_transfers && has_mixed_forms(entry.members);
  return !*entry.is_mixed;
}

const Launch* JobIndex::launch_of(const Rank& rank, const Operation& operation) const {
  const std::span<const Launch> launches = unfinished(rank);
  const auto found = std::ranges::partition_point(
      launches, [&operation](const Launch& launch) { return &launch.operations.back() < &operation; });
  return found != launches.end() && &found->first() <= &operation ? &*found : nullptr;
}

void JobIndex::let_through(const Launch& launch) {
  const std::span<Launch> launches = unfinished_[place_of(*launch.rank)];
  launches[&launch - launches.data()].behind.clear();
}

std::vector<const Launch*> JobIndex::stalled(Time now, Duration least) const {
  std::vector<std::pair<Time, const Launch*>> dated;
  for (const std::span<const Launch> launches : unfinished_) {
    for (const Launch& launch : launches) {
      if (!launch.behind.empty() || now - launch.since < least || launch.rank->exited_at) continue;
      // An agent that has switched off does not see a non-blocking call end.
      if (!is_blind(*launch.rank)) dated.emplace_back(launch.since, &launch);
    }
  }
  return oldest_first(std::move(dated));
}

std::pmr::vector<Launch> JobIndex::find_unfinished(const Rank& rank) {
  std::pmr::vector<Launch> launches(&memory_);
  if (has_finished_all(rank)) return launches;
  launches.reserve(2);
  for_each_launch(rank, [&](std::span<const Operation> operations) {
    const auto is_open = [this](const Operation& each) { return !each.completed_at && is_unfinished(each); };
    if (std::ranges::any_of(operations, is_open)) {
      launches.push_back({.rank = &rank, .operations = operations, .number = unfinished_count_++});
    }
  });
  const Queues queues(rank);
  order_by_stream_and_communicator(queues, launches);
  for (Launch& launch : launches) launch.since = last_movement(queues, launch);
  return launches;
}

bool JobIndex::is_unfinished(const Operation& operation) {
  if (is_pending(operation)) return true;
  if (operation.gpu_observed || !needs_all_members(operation.type)) return false;
  // The GPU cannot be seen, but a collective that a member has not issued cannot have finished.
  const Channel channel = channel_of(operation);
  const auto [entry, is_new] = issued_by_all_.try_emplace({operation.comm, channel});
  if (is_new) entry->second = issued_by_all(members(operation.comm), channel);
  return entry->second < operation.seq && is_numbered_alike(operation.comm);
}

}  // namespace ncclwatch::judge
