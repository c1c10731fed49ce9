#include "tests/unit/perf/timed_job.h"

#include <numeric>
#include <stdexcept>
#include <tuple>

namespace ncclwatch::test {
namespace {

using namespace model;

constexpr Duration kPoll = 2070us;
constexpr Duration kTick = 101ms;

struct Played {
  Act act;
  std::uint64_t seq = 0;
  int step = 0;
  Duration entered{};
  Duration began{};
  Duration ended{};
};

std::vector<int> members_of(const TimedJob& job, int group) {
  if (group != 0) return job.groups.at(group - 1);
  std::vector<int> world(job.ranks);
  std::iota(world.begin(), world.end(), 0);
  return world;
}

using Sequence = std::tuple<int, int, int>;  // Group, sender and receiver.

Sequence sequence_of(const Act& act, int rank) {
  if (act.peer < 0) return {act.group, -1, -1};
  return act.type == OpType::Send ? Sequence{act.group, rank, act.peer} : Sequence{act.group, act.peer, rank};
}

std::vector<std::vector<Played>> list_calls(const TimedJob& job) {
  std::vector<std::vector<Played>> all(job.ranks);
  for (int rank = 0; rank < job.ranks; ++rank) {
    std::map<Sequence, std::uint64_t> counts;
    for (int step = 0; step < job.steps; ++step) {
      for (const Act& act : job.acts(rank, step))
        all[rank].push_back({act, ++counts[sequence_of(act, rank)], step});
    }
  }
  return all;
}

std::vector<std::vector<Played>> play(const TimedJob& job) {
  std::vector<std::vector<Played>> all = list_calls(job);
  std::map<std::pair<Sequence, std::uint64_t>, std::map<int, Duration>> arrivals;
  std::vector<std::size_t> next(job.ranks);
  const auto advance = [&](int rank) {
    if (next[rank] == all[rank].size()) return false;
    Played& call = all[rank][next[rank]];
    call.entered = (next[rank] == 0 ? 0s : all[rank][next[rank] - 1].ended) + call.act.host;
    call.began = call.entered + call.act.gpu;
    auto& arrived = arrivals[{sequence_of(call.act, rank), call.seq}];
    const bool is_new = arrived.emplace(rank, call.began).second;
    const std::size_t needed = call.act.peer < 0 ? members_of(job, call.act.group).size() : 2;
    if (call.act.type != OpType::Send && arrived.size() < needed) return is_new;
    call.ended = call.began;
    for (const auto& [member, at] : arrived) {
      if (call.act.type != OpType::Send) call.ended = std::max(call.ended, at);
    }
    call.ended += call.act.transfer;
    ++next[rank];
    return true;
  };
  for (bool moves = true; std::exchange(moves, false);) {
    for (int rank = 0; rank < job.ranks; ++rank) {
      while (advance(rank)) moves = true;
    }
  }
  for (int rank = 0; rank < job.ranks; ++rank) {
    if (next[rank] != all[rank].size()) throw std::logic_error("the job hangs");
  }
  return all;
}

Time origin_of(int node) {
  return Time(1000h * (node + 1));
}

Rank show(const TimedJob& job, int number, const std::vector<Played>& calls) {
  const int node = number / job.ranks_per_node;
  Rank rank{.rank = number, .node = "gpu-" + std::to_string(node), .pid = 100 + number};
  for (int group = 0; group <= std::ssize(job.groups); ++group) {
    const std::vector<int> members = members_of(job, group);
    const auto own = std::ranges::find(members, number);
    if (own == members.end()) continue;
    rank.communicators.push_back({.id = CommId(group + 1),
                                  .name = group == 0 ? "world" : "sub",
                                  .size = static_cast<int>(members.size()),
                                  .rank = static_cast<int>(own - members.begin())});
  }
  for (SiteId line = 1; line < 10; ++line)
    rank.sites.push_back({line, {{"/job/train.py", static_cast<int>(line)}}});
  const auto seen = [&](Duration time) {
    const Duration period = job.is_replayed ? kTick : kPoll + number * 7us;
    return origin_of(node) + (time / period + 1) * period;
  };
  std::uint32_t in_step = 0;
  int step = -1;
  for (const auto& [act, seq, its_step, entered, began, ended] : calls) {
    in_step = std::exchange(step, its_step) == its_step ? in_step + 1 : 1;
    const bool is_timed = job.has_timing && (job.is_replayed || (seq * 0x9e3779b97f4a7c15) >> 59 == 0);
    const Time issued =
        job.is_replayed ? seen(began) : origin_of(node) + entered - (job.runs_ahead ? 1s : 0s);
    rank.operations.push_back(
        {.type = act.type,
         .dtype = DataType::u8,
         .peer = act.peer,
         .graph_site = job.is_replayed ? in_step : 0,
         .site = static_cast<SiteId>(act.line),
         .gpu_time_us = is_timed ? static_cast<std::uint32_t>((ended - began) / 1us) : 0,
         .comm = CommId(act.group + 1),
         .seq = job.is_replayed ? step + 1 : seq,
         .count = act.bytes,
         .launch = rank.operations.size() + 1,
         .entered_at = issued,
         .returned_at = issued,
         .started_at = seen(began),
         .completed_at = seen(ended)});
  }
  return rank;
}

}  // namespace

Duration TimedJob::length() const {
  Duration end{};
  for (const auto& calls : play(*this)) end = std::max(end, calls.empty() ? 0s : calls.back().ended);
  return end;
}

std::vector<Job> TimedJob::nodes() const {
  const auto played = play(*this);
  std::vector<Job> all((ranks + ranks_per_node - 1) / ranks_per_node, {.info = {.world_size = ranks}});
  for (int rank = 0; rank < ranks; ++rank)
    all[rank / ranks_per_node].ranks.push_back(show(*this, rank, played[rank]));
  return all;
}

Job snapshot_of(const Job& node, Time before, Time now, std::size_t most_new) {
  Job job{.info = node.info};
  for (const Rank& whole : node.ranks) {
    Rank& rank = job.ranks.emplace_back(Rank{.rank = whole.rank,
                                             .node = whole.node,
                                             .pid = whole.pid,
                                             .last_progress_at = now,
                                             .communicators = whole.communicators,
                                             .sites = whole.sites});
    const auto ended_by = [&whole](Time time) {
      return std::ranges::upper_bound(whole.operations, time, {},
                                      [](const Operation& each) { return *each.completed_at; }) -
             whole.operations.begin();
    };
    const std::ptrdiff_t ended = ended_by(now);
    const std::ptrdiff_t first =
        std::max({ended_by(before) - 4, ended - static_cast<std::ptrdiff_t>(most_new), std::ptrdiff_t{0}});
    rank.operations.assign(whole.operations.begin() + first,
                           whole.operations.begin() + std::min(ended + 1, std::ssize(whole.operations)));
    if (ended < std::ssize(whole.operations)) rank.operations.back().completed_at.reset();
    rank.communicators.front().positions = {{.completed = static_cast<std::uint64_t>(ended)}};
  }
  return job;
}

std::vector<perf::Meter> TimedJob::meters() const {
  const auto played = play(*this);
  const Duration end = length() + 2 * kTick;
  std::vector<perf::Meter> all;
  for (const Job& node : nodes()) {
    const Time origin = origin_of(static_cast<int>(all.size()));
    perf::Meter& meter = all.emplace_back();
    std::map<int, std::pair<std::size_t, Duration>>
        waited;  // Each host waits from its call to that call's end.
    for (Duration time = 0s; time < end; time += kTick) {
      Job job = snapshot_of(node, origin + time - kTick, origin + time);
      for (Rank& rank : job.ranks) {
        auto& [count, total] = waited[rank.rank];
        for (const auto& calls = played[rank.rank]; count < calls.size() && calls[count].ended <= time;
             ++count)
          total += calls[count].ended - calls[count].entered;
        if (!runs_ahead) rank.cuda_waits = {{.long_time = total}};
      }
      meter.follow(job);
    }
  }
  return all;
}

std::vector<perf::Timings> TimedJob::timings() const {
  std::vector<perf::Timings> all;
  for (const perf::Meter& meter : meters()) all.push_back(meter.timings("gpu-" + std::to_string(all.size())));
  return all;
}

perf::Summary TimedJob::summary() const {
  const perf::SummaryPtr summary = summarize(timings(), {.world_size = ranks}, Time());
  if (!summary) throw std::logic_error("the job is too short");
  return *summary;
}

}  // namespace ncclwatch::test
