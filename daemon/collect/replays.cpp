#include "daemon/collect/replays.h"

#include <set>
#include <utility>

#include "daemon/collect/translate.h"

namespace ncclwatch::collect {
namespace {

using proto::TableKind;

// For each rank in one read. Beyond it, only unfinished replays are listed.
constexpr std::size_t kMaxListed = 4096;
// Calls that are being captured at the same time, each on its own thread.
constexpr std::size_t kMaxCalls = 16;

// Up to here each replayed site is listed by itself, which is all that a leader of release 0.4 can read.
constexpr std::size_t kMaxSingleSites = 8192;
// These are searched as quickly in any order.
constexpr std::size_t kFewPositions = 32;

std::uint64_t start_mark(const SharedMemory& memory, std::size_t site) {
  return memory.word(TableKind::replay_marks, site, offsetof(proto::ReplayMarks, started));
}

// 0 if the place has been reused, or the agent does not time replays.
std::uint32_t time_of_replay(const SharedMemory& memory, std::size_t owner, std::uint64_t order) {
  const std::uint64_t entry =
      memory.word(TableKind::replay_times, owner, order % proto::kReplayTimesLength * sizeof(std::uint64_t));
  const std::uint64_t nanoseconds = entry ^ (order << proto::kReplayTimeBits);
  return entry != 0 && nanoseconds >> proto::kReplayTimeBits == 0 ? microseconds_of(nanoseconds) : 0;
}

// Adds `next` to the run that ends just before it, if they stand alike.
bool extend(model::Position& run, const model::Position& next, std::size_t sites) {
  const bool follows = run.channel.lane == next.channel.lane && run.channel.key == next.channel.key &&
                       run.channel.graph_site != 0 &&
                       next.channel.graph_site - run.channel.graph_site == next.earlier_sites + 1;
  if (!follows || run.issued != next.issued || run.completed != next.completed ||
      (run.issued != 0 && sites <= kMaxSingleSites)) {
    return false;
  }
  run.channel = next.channel;
  run.earlier_sites += next.earlier_sites + 1;
  return true;
}

}  // namespace

model::Operation Replays::Site::operation() const {
  model::Operation operation{.graph_site = ordinal};
  describe_operation(arguments, operation);
  return operation;
}

void Replays::read_launch(const SharedMemory& memory, AgentView& view, std::size_t first) {
  const auto head = memory.copy<proto::GraphSite>(TableKind::graph_sites, first);
  const CommunicatorView* known = head.length != 0 ? view.find(head.communicator) : nullptr;
  if (known == nullptr || head.length > sites_.size() - first) return;
  std::set<std::uint16_t> call_sites;
  for (std::size_t index = first; index < first + head.length; ++index) {
    const auto record = memory.copy<proto::GraphSite>(TableKind::graph_sites, index);
    Site& site = sites_[index];
    if (!is_valid(record.arguments, known->communicator) || record.ordinal == 0 || site.communicator != 0)
      return;
    site = {.arguments = record.arguments,
            .ordinal = record.ordinal,
            .communicator = head.communicator,
            .call_site = record.call_site,
            .repeats_call_site = !call_sites.insert(record.call_site).second};
  }
  sites_[first].length = head.length;
  sites_[first].base = head.base;
}

// No two sites of one channel ever have the same ordinal.
bool Replays::is_unchanged(const SharedMemory& memory, std::size_t first) const {
  for (std::size_t index = first; index < first + sites_[first].length; ++index) {
    const auto record = memory.copy<proto::GraphSite>(TableKind::graph_sites, index);
    const Site& site = sites_[index];
    if (record.communicator != site.communicator || record.ordinal != site.ordinal ||
        record.arguments.type != site.arguments.type || record.arguments.peer != site.arguments.peer ||
        record.base != site.base) {
      return false;
    }
  }
  return sites_[first].length != 0;
}

bool Replays::follow_sweeps(const SharedMemory& memory, AgentView& view) {
  const std::uint64_t sweeps = memory.counters().sweeps;
  if (std::exchange(sweeps_, sweeps) == sweeps && sweeps % 2 == 0) return false;
  was_swept_ = true;
  if (sites_.empty()) return true;
  for (std::size_t first = 0; first < sites_.size();) {
    const std::size_t length = std::max<std::size_t>(sites_[first].length, 1);
    if (!is_unchanged(memory, first)) std::ranges::fill(std::span(sites_).subspan(first, length), Site());
    first += length;
  }
  calls_.clear();
  for (RankView& rank : view.ranks) {
    rank.history.erase_if([this](const OperationEntry& listed) {
      return listed.operation.graph_site != 0 && sites_[listed.site].length == 0;
    });
  }
  return true;
}

// A call that is being captured is listed until it returns, and leaves no trace.
void Replays::read_call(const SharedMemory& memory, AgentView& view, std::size_t first, Time now) {
  const auto head = memory.copy<proto::GraphSite>(TableKind::graph_sites, first);
  const CommunicatorView* known = view.find(head.communicator);
  if (known == nullptr) return;
  OperationList& history = view.ranks[known->owner].history;
  if (head.in_call == 0 || head.length != 0) {
    if (calls_.erase(first) == 0) return;
    history.erase_if([first](const OperationEntry& listed) {
      return listed.site == first && listed.operation.graph_site != 0 && !listed.operation.returned_at;
    });
    return;
  }
  if (calls_.size() >= kMaxCalls || head.in_call > sites_.size() - first || calls_.contains(first)) return;
  const std::vector<int>& threads = known->communicator.threads;
  Call& call = calls_[first] = {.communicator = head.communicator};
  for (std::size_t index = first; index < first + std::min<std::size_t>(head.in_call, kMaxListed); ++index) {
    const auto record = memory.copy<proto::GraphSite>(TableKind::graph_sites, index);
    if (!is_valid(record.arguments, known->communicator) || record.ordinal == 0) return;
    model::Operation operation{.gpu_observed = false,
                               .thread = threads.size() == 1 ? threads.front() : 0,
                               .graph_site = record.ordinal,
                               .comm = known->communicator.id,
                               .seq = 1,
                               .entered_at = now};
    describe_operation(record.arguments, operation);
    view.sites.place(record.call_site, operation);
    call.channels.push_back(model::channel_of(operation));
    history.append({.operation = operation,
                    .communicator = head.communicator,
                    .starts_launch = index == first,
                    .site = static_cast<std::uint32_t>(first)});
  }
}

void Replays::read_counts(const SharedMemory& memory, AgentView& view, std::size_t first, Time now) {
  Site& site = sites_[first];
  const std::uint64_t completed =
      site.replays_at(memory.word(TableKind::replay_marks, first, offsetof(proto::ReplayMarks, completed)));
  const std::uint64_t started = std::max(site.started, site.replays_at(start_mark(memory, first)));
  if (completed > site.completed) {
    site.completed = completed;
    site.completed_at = now;
  }
  const std::uint64_t added = started - std::exchange(site.started, started);
  for (const Site& each : std::span(&site, site.length)) {
    if (!each.repeats_call_site) view.sites.count_replays(each.call_site, started);
  }
  const CommunicatorView* known = added != 0 ? view.find(site.communicator) : nullptr;
  if (known == nullptr) return;
  for (std::size_t index = first; index < first + site.length; ++index) {
    const model::Operation operation = sites_[index].operation();
    TypeStats& stats = view.ranks[known->owner].stats[operation.type];
    stats.operations += added;
    stats.bytes += added * bytes_of(operation);
  }
}

void Replays::list(AgentView& view, std::size_t first, std::uint64_t replay, std::uint64_t order, Time now,
                   std::vector<OperationEntry>& replays) {
  Site& site = sites_[first];
  missed_ += (replay - std::exchange(site.listed, replay) - 1) * site.length;
  const model::CommId comm = view.find(site.communicator)->communicator.id;
  for (std::size_t index = first; index < first + site.length; ++index) {
    model::Operation operation = sites_[index].operation();
    view.sites.place(sites_[index].call_site, operation);
    operation.comm = comm;
    operation.seq = replay;
    operation.entered_at = now;
    operation.returned_at = operation.started_at = now;
    replays.push_back({.operation = operation,
                       .communicator = site.communicator,
                       .starts_launch = index == first,
                       .replay_order = static_cast<std::uint32_t>(order),
                       .site = static_cast<std::uint32_t>(first)});
  }
}

Replays::NewReplays Replays::new_replays(const SharedMemory& memory, AgentView& view, std::size_t owner,
                                         Time now, std::size_t max_listed) {
  const auto is_new = [&](std::size_t first, std::uint64_t replay) {
    if (replay <= sites_[first].listed || replay > sites_[first].started) return false;
    const CommunicatorView* known = view.find(sites_[first].communicator);
    return known != nullptr && known->owner == owner;
  };

  const std::uint64_t newest = memory.word(TableKind::replay_logs, owner, 0);
  std::uint64_t& position = log_positions_[owner];
  position = newest - std::min<std::uint64_t>(newest - std::min(position, newest), proto::kReplayLogLength);
  NewReplays replays{.whole_after = position};
  for (; position != newest; ++position) {
    const std::size_t offset = offsetof(proto::ReplayLog, entries) +
                               (position + 1) % proto::kReplayLogLength * sizeof(std::uint64_t);
    const std::uint64_t entry = memory.word(TableKind::replay_logs, owner, offset);
    const std::size_t first = entry % (1U << proto::kReplaySiteBits);
    const bool is_known = first < sites_.size() && sites_[first].length != 0;
    const std::uint64_t replay = is_known ? sites_[first].replays_at(entry >> proto::kReplaySiteBits) : 0;
    if (replay == 0) {  // Its place is free, or has a new site.
      replays.whole_after = position + 1;
      continue;
    }
    // It started after the counts were read, so it and all that follow are for the next read.
    if (replay > sites_[first].started) return replays;
    if (replays.entries.size() < max_listed && is_new(first, replay))
      list(view, first, replay, position + 1, now, replays.entries);
  }
  // A stuck replay may have been overwritten in the log before it was read.
  for (std::size_t first = 0; first < sites_.size(); ++first) {
    const Site& site = sites_[first];
    if (site.started > site.completed && is_new(first, site.started)) {
      list(view, first, site.started, newest, now, replays.entries);
    }
  }
  return replays;
}

std::uint64_t Replays::read_progress(const SharedMemory& memory, AgentView& view, Time now,
                                     std::size_t max_new) {
  follow_sweeps(memory, view);
  sites_.resize(std::max<std::size_t>(sites_.size(), memory.used(TableKind::graph_sites)));
  if (sites_.empty()) return 0;
  std::erase_if(calls_, [&view](const auto& call) {
    return call.second.channels.empty() || view.find(call.second.communicator) == nullptr;
  });
  for (std::size_t first = 0; first < sites_.size(); ++first) {
    if (sites_[first].communicator == 0) read_launch(memory, view, first);
    if (sites_[first].communicator == 0 || calls_.contains(first)) read_call(memory, view, first, now);
    if (sites_[first].length != 0) read_counts(memory, view, first, now);
  }

  log_positions_.resize(view.ranks.size());
  const std::size_t max_listed = std::min(kMaxListed, max_new / view.ranks.size() + 1);
  for (std::size_t owner = 0; owner < view.ranks.size(); ++owner) {
    RankView& rank = view.ranks[owner];
    const auto [replays, whole_after] = new_replays(memory, view, owner, now, max_listed);
    if (!replays.empty()) rank.description.last_progress_at = now;
    rank.history.merge_replays(replays);
    for (OperationEntry& listed : rank.history.unsettled()) {
      model::Operation& operation = listed.operation;
      if (operation.graph_site == 0 || operation.completed_at) continue;
      const Site& site = sites_[listed.site];
      // Replays of one graph run one after another.
      if (operation.seq > site.completed && operation.seq >= site.started) continue;
      operation.completed_at = now;
      operation.gpu_time_us = time_of_replay(memory, owner, listed.replay_order);
    }
    if (was_swept_) {
      rank.log.forget(rank.history.unsettled());
      rank.history.forget_finished_before_replay(static_cast<std::uint32_t>(whole_after));
    }
  }
  was_swept_ = false;
  return std::exchange(missed_, 0);
}

void Replays::read_issued(const SharedMemory& memory, AgentView& view) const {
  for (const auto& [first, call] : calls_) {
    CommunicatorView* known = view.find(call.communicator);
    if (known == nullptr) continue;
    for (const model::Channel& channel : call.channels)
      known->communicator.positions.push_back({.channel = channel, .issued = 1});
  }
  std::uint32_t serial = 0;
  CommunicatorView* known = nullptr;
  for (std::size_t first = 0; first < sites_.size(); ++first) {
    const Site& site = sites_[first];
    if (site.length == 0) continue;
    if (std::exchange(serial, site.communicator) != site.communicator) known = view.find(serial);
    if (known == nullptr) continue;
    model::Communicator& communicator = known->communicator;
    if (site.completed != 0 && communicator.last_progress_at < site.completed_at)
      communicator.last_progress_at = site.completed_at;
    const std::uint64_t started = site.replays_at(start_mark(memory, first));
    for (const Site& each : std::span(&site, site.length)) {
      const model::Position position{
          model::channel_of(
              {.type = each.arguments.type, .peer = each.arguments.peer, .graph_site = each.ordinal}),
          started, std::min(site.completed, started)};
      if (communicator.positions.empty() || !extend(communicator.positions.back(), position, sites_.size()))
        communicator.positions.push_back(position);
    }
  }
}

void tidy_positions(AgentView& view, std::size_t sites) {
  for (auto& [serial, known] : view.communicators) {
    std::vector<model::Position>& positions = known.communicator.positions;
    if (positions.size() <= kFewPositions) continue;
    // Mostly a few channels, and then the sites in order.
    const auto by_channel = [](const auto& one, const auto& other) { return one.channel < other.channel; };
    const auto sites_begin =
        std::ranges::find_if(positions, [](const auto& each) { return each.channel.graph_site != 0; });
    std::sort(positions.begin(), sites_begin, by_channel);
    if (!std::is_sorted(sites_begin, positions.end(), by_channel))
      std::sort(sites_begin, positions.end(), by_channel);
    std::inplace_merge(positions.begin(), sites_begin, positions.end(), by_channel);
    known.communicator.positions_ascend = true;
    std::size_t kept = 0;
    for (const model::Position& position : positions) {
      if (kept == 0 || !extend(positions[kept - 1], position, sites)) positions[kept++] = position;
    }
    positions.resize(kept);
  }
}

}  // namespace ncclwatch::collect
