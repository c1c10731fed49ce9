#include "daemon/collect/agent_reader.h"

#include <ranges>
#include <set>
#include <utility>

#include "daemon/collect/cuda_waits.h"
#include "daemon/collect/exclusions.h"
#include "daemon/collect/expectation.h"
#include "daemon/collect/prefetch.h"
#include "daemon/collect/warnings.h"

namespace ncclwatch::collect {
namespace {

using proto::TableKind;

// Appending a copy of one of these and filling it in is much faster than building an entry and moving it.
constexpr OperationEntry kStartOfLaunch{.starts_launch = true};
constexpr OperationEntry kRestOfLaunch{};

// The logs share one budget, as the new operations do. With up to 32 ranks a user, each has its full length.
constexpr std::size_t kLoggedPerNew = 32;

bool is_switched_off(const AgentView& view) {
  return (view.gaps & static_cast<std::uint64_t>(proto::Gap::switched_off)) != 0;
}

// Returns how far the counter has risen above `seen`, and updates `seen`.
std::uint64_t advance(std::uint64_t& seen, std::uint64_t value) {
  return value > seen ? value - std::exchange(seen, value) : 0;
}

void add_sample(Durations& durations, std::int64_t nanoseconds) {
  const double seconds = static_cast<double>(nanoseconds) / 1e9;
  const auto* bound = std::ranges::lower_bound(kDurationBoundsSeconds, seconds);
  ++durations.buckets[bound - kDurationBoundsSeconds.begin()];
  ++durations.count;
  durations.sum_seconds += seconds;
}

// Far longer than the agent's poller ever sleeps.
constexpr Duration kPollerIsHeldUp = std::chrono::milliseconds(250);

// A stream that has reached a launch has passed all earlier ones, whatever their communicators.
void complete_passed(OperationList& history, Time now) {
  std::map<std::uint64_t, const model::Operation*> reached;  // By stream.
  for (OperationEntry& listed : std::views::reverse(history.unsettled())) {
    model::Operation& operation = listed.operation;
    if (operation.stream == 0 || !operation.gpu_observed) continue;
    const auto found = reached.find(operation.stream);
    if (found == reached.end()) {
      if (operation.started_at) reached.emplace(operation.stream, &operation);
      continue;
    }
    const model::Operation& later = *found->second;
    // Calls that overlap, from two threads, can reach the stream in either order.
    const bool came_first = operation.launch < later.launch && operation.returned_at &&
                            (operation.thread == later.thread || *operation.returned_at < later.entered_at);
    if (!came_first || operation.completed_at) continue;
    listed.is_presumed_complete = true;
    operation.completed_at = now;
    if (!operation.started_at) operation.started_at = now;
  }
}

// Once the poller has looked again, the record counts. The call may have been a non-blocking one.
void drop_presumptions(OperationList& history, std::optional<Time> polled_at) {
  for (OperationEntry& listed : history.unsettled()) {
    model::Operation& operation = listed.operation;
    if (!listed.is_presumed_complete || listed.ticket == 0 || polled_at <= operation.completed_at) continue;
    listed.is_presumed_complete = false;
    operation.started_at = operation.completed_at = std::nullopt;
  }
}

// Keeps the `count` that were left last.
void drop_long_left(std::map<std::uint32_t, CommunicatorView>& communicators, std::size_t count) {
  if (communicators.size() <= count) return;
  std::vector<std::pair<Time, std::uint32_t>> left;
  for (const auto& [serial, known] : communicators) {
    if (known.communicator.left_at) left.emplace_back(*known.communicator.left_at, serial);
  }
  if (left.size() <= count) return;
  std::ranges::sort(left, std::greater());
  for (const auto& [time, serial] : std::span(left).subspan(count)) communicators.erase(serial);
}

// The stream's marks can show an operation complete before the agent's poller has noticed.
void raise_positions(AgentView& view) {
  std::map<std::pair<std::uint32_t, model::Channel>, const model::Operation*> latest;
  for (RankView& rank : view.ranks) {
    for (const OperationEntry& listed : rank.history.unsettled()) {
      if (listed.ticket == 0 || !listed.operation.completed_at) continue;
      latest[{listed.communicator, model::channel_of(listed.operation)}] = &listed.operation;
    }
  }
  if (latest.empty()) return;
  for (auto& [serial, known] : view.communicators) {
    model::Communicator& communicator = known.communicator;
    for (model::Position& position : communicator.positions) {
      const auto found = latest.find({serial, position.channel});
      if (found == latest.end()) continue;
      position.completed = std::clamp(found->second->seq, position.completed, position.issued);
      communicator.last_progress_at = std::max(communicator.last_progress_at, found->second->completed_at);
    }
  }
}

}  // namespace

void AgentReader::read_ranks(AgentView& view, const AgentClock& clock) const {
  view.ranks.resize(std::max<std::size_t>({view.ranks.size(), memory_.used(TableKind::ranks), 1}));
  for (std::size_t index = 0; index < view.ranks.size(); ++index) {
    const auto record = memory_.copy<proto::Rank>(TableKind::ranks, index);
    RankView& rank = view.ranks[index];
    describe_rank(record, rank.description);
    Time& progress = rank.description.last_progress_at;
    progress = std::max(progress, clock.time_of(record.entered_at).value_or(progress));
    for (std::size_t number = 0; number < record.totals.size(); ++number) {
      const std::uint64_t added = advance(rank.counted[number].operations, record.totals[number].operations);
      const std::uint64_t bytes = advance(rank.counted[number].bytes, record.totals[number].bytes);
      const auto type = static_cast<proto::OpType>(number);
      if (!is_known(type) || (added == 0 && bytes == 0)) continue;
      rank.stats[type].operations += added;
      rank.stats[type].bytes += bytes;
    }
  }
}

void AgentReader::read_communicators(AgentView& view, const AgentClock& clock) const {
  view.sites.read_new(memory_);
  std::map<std::uint32_t, CommunicatorView> current;
  const std::uint32_t count = is_switched_off(view) ? 0 : memory_.used(TableKind::communicators);
  for (std::uint32_t index = 0; index < count; ++index) {
    const auto record = memory_.copy_stamped<proto::Communicator>(TableKind::communicators, index);
    auto communicator = communicator_of(record, clock);
    if (!communicator) continue;
    communicator->site = view.sites.id_of(record.call_site);
    if (record.owner >= view.ranks.size() && record.owner < memory_.used(TableKind::ranks))
      read_ranks(view, clock);
    if (record.owner < view.ranks.size()) current[record.serial] = {record.owner, std::move(*communicator)};
  }
  drop_long_left(current, max_left_);

  const auto stays = [&](const auto& known) {
    const auto found = current.find(known.first);
    return found != current.end() && found->second.owner == known.second.owner &&
           found->second.communicator.id == known.second.communicator.id &&
           found->second.communicator.size == known.second.communicator.size;
  };
  std::map<std::size_t, std::set<std::uint32_t>> gone_by_owner;
  for (const auto& known : view.communicators) {
    if (!stays(known)) gone_by_owner[known.second.owner].insert(known.first);
  }
  for (const auto& gone : gone_by_owner) {
    view.ranks[gone.first].history.erase_if(
        [&](const OperationEntry& listed) { return gone.second.contains(listed.communicator); });
  }
  view.communicators = std::move(current);
}

void AgentReader::update(OperationEntry& listed, const proto::Operation& record, RankView& rank,
                         const AgentClock& clock) const {
  model::Operation& operation = listed.operation;
  listed.withdrawn = (record.flags & proto::kWithdrawn) != 0;
  operation.gpu_observed = (record.flags & proto::kUnobserved) == 0;
  if (!operation.returned_at) operation.returned_at = clock.time_of(record.returned_at);
  if (!operation.started_at) operation.started_at = clock.time_of(record.started_at);
  if (!operation.completed_at) operation.completed_at = clock.time_of(record.completed_at);

  if ((record.flags & proto::kFinal) != 0) {
    listed.ticket = 0;
    if (!operation.returned_at) operation.returned_at = clock.now;
    if (!operation.completed_at) operation.gpu_observed = false;
    if (record.duration_ns > 0) {
      add_sample(rank.stats[operation.type].durations, record.duration_ns);
      operation.gpu_time_us = microseconds_of(record.duration_ns);
    }
  } else if (!operation.completed_at) {
    // The GPU writes these itself, so they hold even if the process is stopped or its driver is locked.
    const auto marks = memory_.copy<proto::StreamMarks>(TableKind::stream_marks, record.stream_marks);
    if (!operation.started_at && marks.started >= record.launch) operation.started_at = clock.now;
    if (operation.returned_at && (marks.started > record.launch || marks.completed >= record.launch)) {
      operation.completed_at = clock.now;
    }
  }
  if (!operation.started_at) operation.started_at = operation.completed_at;
  if (!operation.gpu_observed) operation.started_at = operation.completed_at = std::nullopt;
}

void AgentReader::refresh_unfinished(RankView& rank, const AgentClock& clock) const {
  bool any_withdrawn = false;
  for (OperationEntry& listed : rank.history.unsettled()) {
    if (listed.ticket == 0) continue;
    const std::size_t index = listed.ticket % memory_.capacity(TableKind::operations);
    auto record = memory_.copy_stamped<proto::Operation>(TableKind::operations, index);
    if (record.ticket != listed.ticket) {
      // The record was overwritten, which happens only after it is final.
      const std::uint8_t unobserved = listed.operation.gpu_observed ? 0 : proto::kUnobserved;
      record = {.flags = static_cast<std::uint8_t>(proto::kFinal | unobserved), .completed_at = INT64_MAX};
    }
    update(listed, record, rank, clock);
    any_withdrawn = any_withdrawn || listed.withdrawn;
  }
  if (any_withdrawn) rank.history.erase_if([](const OperationEntry& listed) { return listed.withdrawn; });
}

std::vector<proto::Operation> AgentReader::new_records(std::uint64_t newest_ticket,
                                                       std::size_t max_new) const {
  const std::uint32_t capacity = memory_.capacity(TableKind::operations);
  const std::uint64_t count = std::min<std::uint64_t>(newest_ticket - ticket_, capacity);
  const std::uint32_t used = memory_.used(TableKind::operations);
  std::vector<proto::Operation> records;
  records.reserve(std::min<std::uint64_t>(count, used));
  const auto copy_new = [&](std::size_t begin, std::size_t end) {
    proto::Operation record{};
    for (std::size_t index = begin; index < std::min<std::size_t>(end, used); ++index) {
      prefetch_beyond<proto::Operation>(memory_.address_of(TableKind::operations, index));
      memory_.copy_stamped(TableKind::operations, index, record);
      if (record.ticket > ticket_ && record.ticket <= newest_ticket) records.push_back(record);
    }
  };
  const std::size_t first = (newest_ticket - count + 1) % capacity;
  copy_new(first, first + count);
  if (first + count > capacity) copy_new(0, first + count - capacity);
  // Unfinished records keep their slots when the ring wraps, so tickets may be out of order.
  if (!std::ranges::is_sorted(records, {}, &proto::Operation::ticket)) {
    std::ranges::sort(records, {}, &proto::Operation::ticket);
  }
  if (records.size() > max_new) {
    const auto newest = records.end() - static_cast<std::ptrdiff_t>(max_new);
    const auto is_final = [](const proto::Operation& record) { return (record.flags & proto::kFinal) != 0; };
    records.erase(std::remove_if(records.begin(), newest, is_final), newest);
  }
  return records;
}

std::uint64_t AgentReader::list_new(AgentView& view, const SharedMemory::Counters& counters,
                                    const AgentClock& clock, std::size_t max_new) {
  if (counters.newest_ticket <= ticket_) return 0;
  const std::vector<proto::Operation> records = new_records(counters.newest_ticket, max_new);
  ticket_ = counters.newest_ticket;
  accounted_ += records.size();
  const std::uint64_t overwritten = advance(accounted_, counters.written);
  if (overwritten != 0) {
    for (RankView& rank : view.ranks) rank.history.forget_finished();
  }

  std::uint64_t lost = overwritten;
  std::uint64_t whole_launch = 0;
  std::vector<std::optional<std::uint64_t>> last_launch(view.ranks.size());
  for (const proto::Operation& record : records) {
    if ((record.flags & proto::kFirstOfLaunch) != 0) whole_launch = record.launch;
    if ((record.flags & proto::kWithdrawn) != 0) continue;
    const CommunicatorView* known = view.find(record.communicator);
    const bool lost_its_start = record.launch != whole_launch && (record.flags & proto::kFinal) != 0;
    if (known == nullptr || !is_valid(record.arguments, known->communicator) || record.seq == 0 ||
        lost_its_start) {
      ++lost;
      continue;
    }
    RankView& rank = view.ranks[known->owner];
    const bool starts_launch = std::exchange(last_launch[known->owner], record.launch) != record.launch;
    OperationEntry& listed = rank.history.append(starts_launch ? kStartOfLaunch : kRestOfLaunch);
    listed.communicator = record.communicator;
    listed.replay_order = record.replays_before;
    listed.ticket = record.ticket;
    model::Operation& operation = listed.operation;
    describe_operation(record.arguments, operation);
    view.sites.place(record.call_site, operation);
    view.sites.count(record);
    operation.torch_seq = record.torch_seq;
    operation.comm = known->communicator.id;
    operation.thread = record.thread;
    operation.seq = record.seq;
    operation.stream = record.stream;
    operation.entered_at = clock.time_of(record.entered_at).value_or(clock.now);
    update(listed, record, rank, clock);
  }
  return lost;
}

std::uint64_t AgentReader::read_progress(AgentView& view, const AgentClock& clock, std::size_t max_new) {
  view.sites.read_counts(memory_);
  // Read the counters before the records, so that every record that they count is already there.
  const SharedMemory::Counters counters = memory_.counters();
  max_left_ = max_new / 4;
  view.gaps = counters.gaps;
  view.polled_at = clock.time_of(counters.polled_at);
  // Read the waits before the operations. If an operation is still unfinished afterwards, a wait for it
  // cannot have ended in between.
  view.cuda_waits.clear();
  if (!is_switched_off(view)) view.cuda_waits = read_cuda_waits(memory_, clock);
  view.expectation =
      expectation_of(memory_.copy_stamped<proto::Expectation>(TableKind::expectation, 0), clock);
  read_ranks(view, clock);
  read_communicators(view, clock);
  if (is_switched_off(view)) return 0;

  for (RankView& rank : view.ranks) {
    rank.history.trim();
    drop_presumptions(rank.history, view.polled_at);
    refresh_unfinished(rank, clock);
  }
  std::uint64_t lost = advance(dropped_, counters.dropped) + list_new(view, counters, clock, max_new);
  // The poller knows better while it runs, since a non-blocking call may reach its stream after a later one.
  if (view.polled_at < clock.now - kPollerIsHeldUp) {
    for (RankView& rank : view.ranks) complete_passed(rank.history, clock.now);
  }
  lost += replays_.read_progress(memory_, view, clock.now, max_new);
  for (RankView& rank : view.ranks) {
    if (lost != 0) rank.log.forget(rank.history.unsettled());
    rank.log.follow(rank.history.unsettled(), kLoggedPerNew * max_new / view.ranks.size(), clock.now);
    rank.history.settle();
  }

  completed_.resize(std::max<std::size_t>(completed_.size(), memory_.used(TableKind::channels)));
  for (std::size_t index = 0; index < completed_.size(); ++index) {
    const auto record = memory_.copy_stamped<proto::Channel>(TableKind::channels, index);
    completed_[index] = {record.communicator, record.completed};
  }
  return lost;
}

void AgentReader::read_issued(AgentView& view, const AgentClock& clock) {
  // Read these before the channels, so that a communicator that is leaving shows all that it issued.
  read_communicators(view, clock);
  read_exclusions(memory_, view);
  // After the communicators, so that an error comes with its warning.
  read_warnings(memory_, clock, newest_warning_, view.warnings);
  // A sweep moves replays from the sites' counts to the channels'. It is rare, and brief.
  for (int attempt = 0; attempt < 3; ++attempt) {
    read_positions(view);
    if (!replays_.follow_sweeps(memory_, view)) break;
    for (RankView& rank : view.ranks) {
      rank.log.forget(rank.history.unsettled());
      rank.history.forget_finished();
    }
  }
}

void AgentReader::read_positions(AgentView& view) {
  for (auto& [serial, known] : view.communicators) {
    known.communicator.positions.clear();
    known.communicator.positions_ascend = false;
  }
  const std::uint32_t count = memory_.used(TableKind::channels);
  completed_.resize(std::max<std::size_t>(completed_.size(), count));
  for (std::uint32_t index = 0; index < count; ++index) {
    const auto record = memory_.copy_stamped<proto::Channel>(TableKind::channels, index);
    CommunicatorView* known = view.find(record.communicator);
    const auto channel = channel_of(record);
    if (known == nullptr || !channel) continue;
    const Completed& before = completed_[index];
    const std::uint64_t completed = before.communicator == record.communicator ? before.seq : 0;
    known->communicator.positions.push_back({.channel = *channel,
                                             .issued = record.issued,
                                             .completed = std::min(completed, record.issued),
                                             .forgotten_replays = record.replayed});
  }
  raise_positions(view);
  replays_.read_issued(memory_, view);
  tidy_positions(view, replays_.sites());
}

}  // namespace ncclwatch::collect
