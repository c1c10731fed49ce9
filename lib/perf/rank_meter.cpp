#include "lib/perf/rank_meter.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <ranges>
#include <utility>

#include "lib/report/terms.h"

namespace ncclwatch::perf {
namespace {

using namespace model;
using namespace std::chrono_literals;

// Further calls count only in the rank's totals.
constexpr std::size_t kMaxCalls = 128;
constexpr Duration kForgetCallAfter = 5min;
// More than the errors of the host's and the poller's times together.
constexpr Duration kSurelyQueued = 8ms;
// Snapshots list and count at slightly different moments.
constexpr double kLeastLoss = 1.05;
constexpr double kMostLoss = 1000;
// Logging and the like move less than this share of what the largest call does.
constexpr std::uint64_t kSmallCall = 1000;
constexpr std::uint64_t kFewestSteps = 3;

struct Request {
  Call call;
  std::uint64_t bytes = 0;
  std::uint32_t id = 0;
};

// Both ends must describe a transfer alike, so one that goes both ways is known by its upward half.
Request transfers_in(const Rank& rank, std::span<const Operation> launch) {
  const Operation* lead = &launch.front();
  const Communicator* view = find_communicator(rank, lead->comm);
  const int self = view != nullptr ? view->rank : -1;
  const auto goes_up = [self](const Operation& each) {
    return each.type == OpType::Send ? self < each.peer : each.peer < self;
  };
  std::uint64_t sent = 0;
  std::uint64_t received = 0;
  bool has_one_peer = true;
  for (const Operation& each : launch) {
    if (!is_transfer(each.type) || each.peer == self) continue;
    (each.type == OpType::Send ? sent : received) += bytes_of(each);
    if (lead->peer == self) lead = &each;
    has_one_peer = has_one_peer && each.peer == lead->peer && each.comm == lead->comm;
    if (goes_up(each) && !goes_up(*lead)) lead = &each;
  }
  Request request{{.comm = lead->comm,
                   .type = lead->type,
                   .is_two_way = sent != 0 && received != 0,
                   .site = launch.front().site},
                  std::max(sent, received),
                  sample_id(lead->seq, lead->graph_site)};
  Call& call = request.call;
  if (has_one_peer) {
    call.from = lead->type == OpType::Send ? self : lead->peer;
    call.to = lead->type == OpType::Send ? lead->peer : self;
    call.size_class = static_cast<int>(std::bit_width(bytes_of(*lead)));
  }
  if (call.is_two_way) call.type = OpType::Send;
  return request;
}

Request request_in(const Rank& rank, std::span<const Operation> launch) {
  const Operation& first = launch.front();
  if (is_transfer(first.type)) return transfers_in(rank, launch);
  std::uint64_t bytes = 0;
  for (const Operation& each : launch) bytes += bytes_of(each);
  return {{.comm = first.comm,
           .type = first.type,
           .size_class = static_cast<int>(std::bit_width(bytes)),
           .site = first.site},
          bytes,
          sample_id(first.seq, first.graph_site)};
}

bool is_between_stages(const Call& call) {
  return call.from >= 0 && !call.is_two_way;
}

Line line_of(const CallSite& site) {
  auto callers = site.frames | std::views::filter(std::not_fn(&SourceLine::is_library)) | std::views::drop(1);
  return {site.id, report::name_site(site), callers.empty() ? "" : report::name_line(callers.front())};
}

std::uint64_t count_completed(const Rank& rank) {
  std::uint64_t completed = 0;
  for (const Communicator& view : rank.communicators) {
    for (const Position& position : view.positions) {
      if (position.channel.lane != Lane::host_call)
        completed +=
            position.completed * (position.earlier_sites + std::uint64_t{1}) + position.forgotten_replays;
    }
  }
  return completed;
}

std::vector<Sample> best_of(const Sampler& one, const Sampler& other) {
  std::vector<Sample> samples = one.samples();
  samples.insert(samples.end(), other.samples().begin(), other.samples().end());
  keep_best(samples, Sampler::kRoom);
  return samples;
}

}  // namespace

void RankMeter::Longest::add(Duration length) {
  if (length > second) *this = {std::max(length, first), std::min(length, first)};
}

RankMeter::Longest RankMeter::Longest::with(const Longest& other) const {
  Longest both = *this;
  both.add(other.first);
  both.add(other.second);
  return both;
}

void RankMeter::Recurring::add(const Recurring& other) {
  const auto is_about = [](Duration one, Duration longer) { return one >= longer - longer / 4; };
  times = (is_about(length, other.length) ? times : 0) + (is_about(other.length, length) ? other.times : 0);
  length = std::max(length, other.length);
}

void RankMeter::Tally::vote(SiteId site, Duration weight) {
  lead += site == after ? weight : -weight;
  if (lead >= 0s) return;
  after = site;
  lead = -lead;
}

void RankMeter::follow(const Rank& rank) {
  const std::vector<Operation>& all = rank.operations;
  if (all.empty()) return;
  // The daemon has begun to read the rank afresh.
  if (all.back().launch + kKeptHistory < newest_launch_) *this = {};

  const std::vector<std::uint64_t> awaited = std::exchange(unfinished_, {});
  const std::uint64_t seen = newest_launch_;
  auto first =
      std::ranges::lower_bound(all, awaited.empty() ? seen + 1 : awaited.front(), {}, &Operation::launch);
  while (first != all.end()) {
    const std::uint64_t number = first->launch;
    const auto end =
        std::find_if(first + 1, all.end(), [number](const auto& each) { return each.launch != number; });
    if (number > seen || std::ranges::binary_search(awaited, number)) {
      if (is_pending(*first)) {
        unfinished_.push_back(number);
      } else {
        newest_launch_ = std::max(newest_launch_, number);
        if (lane_of(first->type) != Lane::host_call) add(rank, {first, end});
      }
    }
    first = end;
  }
  unfinished_.erase(std::ranges::upper_bound(unfinished_, newest_launch_), unfinished_.end());
  count_totals(rank);
}

void RankMeter::count_totals(const Rank& rank) {
  Period& period = periods_[kNow];
  const std::uint64_t completed = count_completed(rank);
  double waited = 0;
  for (const CudaWaits& waits : rank.cuda_waits) waited += seconds(waits.long_time);
  if (completed_) {
    period.completed += completed - std::min(completed, *completed_);
    period.in_cuda_waits += std::min<Duration>(duration_of(waited - in_cuda_waits_), 1h);
  } else {
    period.completed = period.listed;
  }
  completed_ = completed;
  in_cuda_waits_ = waited;
}

RankMeter::Account* RankMeter::account_for(const Rank& rank, const Call& call, std::uint64_t bytes) {
  if (const auto known = accounts_.find(call); known != accounts_.end()) return &known->second;
  const Communicator* view = find_communicator(rank, call.comm);
  if (view == nullptr || accounts_.size() >= kMaxCalls) return nullptr;
  const CallSite* site = find_site(rank, call.site);
  return &(accounts_[call] = {.group = {view->id, view->name, view->size},
                              .line = site != nullptr ? line_of(*site) : Line{call.site},
                              .size = bytes});
}

void RankMeter::add(const Rank& rank, Launch launch) {
  Period& period = periods_[kNow];
  period.listed += launch.size();
  const Operation& first = launch.front();
  const bool is_replay = first.graph_site != 0;
  const bool is_timed = first.gpu_time_us != 0;
  // A replay's times are those of the read, so nothing says over how long the first read's have run.
  if (!first.started_at || !first.completed_at || (is_replay && (!is_timed || !completed_))) return;
  const Time began = *first.started_at;
  const Time ended = std::max(began, *first.completed_at);
  const SiteId after = std::exchange(last_site_, first.site);
  const auto advance = [ended](std::optional<Time>& until) {
    return std::exchange(until, std::max(ended, until.value_or(ended))).value_or(ended);
  };
  const bool is_first = !ended_at_;
  const Duration passed = std::max<Duration>(ended - advance(ended_at_), 0s);
  period.span += passed;
  const Time free_at = is_replay ? began : advance(busy_until_);
  if (is_first) return;

  const Duration length = is_timed ? std::chrono::microseconds(first.gpu_time_us) : ended - began;
  const Duration gap = std::max<Duration>(began - free_at, 0s);
  period.gaps.add(passed - length);
  if (is_replay) {
    period.in_nccl += length;
    period.in_replays += length;
  } else {
    period.in_nccl += std::max<Duration>(ended - std::max(began, free_at), 0s);
    if (began - first.entered_at >= kSurelyQueued) period.queued += std::min(gap, began - first.entered_at);
  }

  const Request request = request_in(rank, launch);
  Account* account = account_for(rank, request.call, request.bytes);
  if (account == nullptr) return;
  const Duration interval = ended - std::exchange(account->ended_at, ended).value_or(ended);
  account->intervals = {account->intervals[1], interval};
  account->has_one_size = account->has_one_size && request.bytes == account->size;
  Tally& tally = account->tallies[kNow];
  ++tally.launches;
  if (!is_replay || std::exchange(account->replay, first.seq) != first.seq) ++tally.rounds;
  tally.bytes += request.bytes;
  tally.time += length;
  tally.longest.add(length);
  tally.longest_interval.add({interval, 1});
  tally.vote(after, gap + 1ns);
  // Members do not agree on the intervals between replays.
  const Sample sample{request.id, is_replay ? 0s : interval, length, length};
  tally.polled.offer(sample);
  if (is_timed) tally.timed.offer(sample);
}

void RankMeter::turn() {
  periods_ = {periods_[kNow], {}};
  for (auto& [call, account] : accounts_) account.tallies = {std::move(account.tallies[kNow]), {}};
  const bool is_full = accounts_.size() >= kMaxCalls;
  std::erase_if(accounts_, [&](const auto& entry) {
    const Account& account = entry.second;
    return account.tallies[0].launches == 0 && (is_full || *ended_at_ - *account.ended_at > kForgetCallAfter);
  });
}

std::vector<const RankMeter::Account*> RankMeter::pacemakers() const {
  std::vector<const Account*> found;
  std::uint64_t largest = 0;
  for (const auto& [call, account] : accounts_) {
    if (account.intervals[0] == 0s && account.rounds() < kFewestSteps) continue;
    largest = std::max(largest, account.size);
    if (account.has_one_size) found.push_back(&account);
  }
  std::erase_if(found, [largest](const Account* account) { return account->size < largest / kSmallCall; });
  return found;
}

Duration RankMeter::rhythm() const {
  Duration slowest{};
  for (const Account* account : pacemakers())
    slowest = std::max(slowest, std::ranges::min(account->intervals));
  // A pipeline needs more steps, and the gap between its transfers is only a part of one.
  for (const auto& [call, account] : accounts_) {
    if (is_between_stages(call))
      slowest = std::max(slowest, 2 * account.tallies[kNow].longest_interval.length);
  }
  return slowest;
}

void RankMeter::write(int rank, Sheet& sheet) const {
  const auto both = [this](auto Period::* field) { return periods_[0].*field + periods_[1].*field; };
  if (both(&Period::span) == 0s) return;
  const double loss =
      static_cast<double>(both(&Period::completed)) / static_cast<double>(both(&Period::listed));
  const double scale = loss >= kLeastLoss ? std::min(loss, kMostLoss) : 1;
  const auto scaled = [scale](std::uint64_t count) {
    return static_cast<std::uint64_t>(std::min(static_cast<double>(count) * scale, 1e18));
  };
  RankTimes times{
      .rank = rank, .span = both(&Period::span), .rest = periods_[0].gaps.with(periods_[1].gaps).excess()};
  std::uint64_t steps = 0;
  for (const auto& [call, account] : accounts_) {
    const auto& [before, now] = account.tallies;
    const std::uint64_t launches = before.launches + now.launches;
    if (launches == 0) continue;
    Tally whole{.longest = before.longest.with(now.longest), .after = before.after, .lead = before.lead};

    whole.vote(now.after, now.lead);
    const Duration pause = whole.longest.excess();
    times.pause += pause;
    times.margin = std::max(times.margin, 3 * whole.longest.second);
    if (is_between_stages(call)) {
      // Each stage has its bubble at another moment of the step, so a part of a step misleads.
      Recurring gap = before.longest_interval;
      gap.add(now.longest_interval);
      const bool has_steps = gap.times >= kFewestSteps;
      times.margin =
          std::max(times.margin, has_steps ? both(&Period::in_nccl) / static_cast<std::int64_t>(gap.times)
                                           : 2 * gap.length);
    }
    steps = std::max(steps, account.rounds());

    Series& series = sheet.series[call];
    series.parts.push_back({rank, scaled(launches), scaled(before.bytes + now.bytes),
                            duration_of(scale * seconds(before.time + now.time - pause)), whole.after});
    std::ranges::copy(best_of(before.polled, now.polled), std::back_inserter(series.polled));
    std::ranges::copy(best_of(before.timed, now.timed), std::back_inserter(series.timed));
    sheet.groups.try_emplace(call.comm, account.group);
    sheet.lines.try_emplace(call.site, account.line);
  }
  for (const Account* account : pacemakers()) {
    if (account->rounds() >= kFewestSteps) steps = std::min(steps, account->rounds());
  }

  const Duration in_nccl = both(&Period::in_nccl);
  times.pause = std::min(times.pause, in_nccl);
  times.in_nccl = duration_of(scale * seconds(in_nccl - times.pause));
  const Duration in_cuda_waits = both(&Period::in_cuda_waits);
  times.behind_gpu = std::max(both(&Period::queued), in_cuda_waits - times.in_nccl - times.pause);
  times.hides_host = both(&Period::in_replays) > in_nccl / 2 && in_cuda_waits < in_nccl / 2;
  times.step =
      duration_of(seconds(times.span) / (scale * static_cast<double>(std::max<std::uint64_t>(steps, 1))));
  sheet.ranks.push_back(times);
}

}  // namespace ncclwatch::perf
