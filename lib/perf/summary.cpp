#include "lib/perf/summary.h"

#include <cmath>
#include <set>
#include <tuple>

#include "lib/perf/conclude.h"

namespace ncclwatch::perf {
namespace {

using model::OpType;

constexpr double kShortestSpan = 2;
constexpr std::size_t kMaxRows = 24;
// Of a rank's transfers in all. The poller's errors then cancel to a seventh.
constexpr double kLeastPolledTime = 0.1;

// As nccl-tests has it. An operation's bytes are one rank's share, where it has shares.
double bus_factor(OpType type, double ranks) {
  if (type == OpType::AllReduce) return 2 * (ranks - 1) / ranks;
  const bool has_shares =
      type == OpType::AllGather || type == OpType::ReduceScatter || proto::is_made_of_transfers(type);
  return has_shares ? ranks - 1 : 1;
}

std::uint64_t whole(double number) {
  return number > 0 ? static_cast<std::uint64_t>(std::min(number, 1e18)) : 0;
}

struct Totals {
  std::set<int> ranks;
  double calls = 0;
  double bytes = 0;
  double waiting = 0;
  double transfer = 0;
  // Of the transfers whose length is known well enough.
  double bus_bytes = 0;
  double bus_time = 0;
};

void add(Totals& totals, const Pool& pool, const Part& part, double factor) {
  const auto launches = static_cast<double>(part.launches);
  totals.ranks.insert(part.rank);
  totals.calls += launches;
  totals.bytes += static_cast<double>(part.bytes);
  totals.waiting += std::max(0.0, seconds(part.time) - pool.transfer * launches);
  totals.transfer += pool.transfer * launches;
  if (!pool.timed_transfer && pool.transfer * launches < kLeastPolledTime) return;
  totals.bus_bytes += factor * static_cast<double>(part.bytes);
  totals.bus_time += pool.timed_transfer.value_or(pool.transfer) * launches;
}

std::vector<Row> rows_of(const Study& study) {
  std::map<std::tuple<std::string, int, std::string, OpType, bool>, Totals> lines;
  for (const Pool& pool : study.pools) {
    for (const Series* series : pool.series) {
      const Call& call = series->call;
      const Group& group = study.group(call.comm);
      Totals& totals = lines[{group.name, group.size, study.line(call.site), call.type, call.is_two_way}];
      for (const Part& part : series->parts)
        add(totals, pool, part, bus_factor(call.type, std::max(group.size, 1)));
    }
  }
  std::vector<Row> rows;
  for (const auto& [key, totals] : lines) {
    if (totals.ranks.empty()) continue;
    const auto& [group, size, line, type, is_two_way] = key;
    const auto ranks = static_cast<double>(totals.ranks.size());
    rows.push_back({group, size, line, type, is_two_way, static_cast<int>(ranks), totals.calls / ranks,
                    whole(totals.bytes / ranks), duration_of(totals.waiting / ranks),
                    duration_of(totals.transfer / ranks),
                    whole(totals.bus_time > 0 ? totals.bus_bytes / totals.bus_time : 0)});
  }
  std::ranges::stable_sort(rows, std::greater(), [](const Row& row) { return row.waiting + row.transfer; });
  return rows;
}

// Launches on several streams overlap, so their sum may be more than the rank's time in NCCL.
void add_shares(const Study& study, Summary& summary) {
  std::map<int, std::pair<double, double>> sums;
  for (const Pool& pool : study.pools) {
    for (const auto& [rank, member] : pool.members) {
      sums[rank].first += pool.wait_of(member);
      sums[rank].second += pool.transfer * member.launches;
    }
  }
  double all_waiting = 0;
  double all_transfer = 0;
  for (const auto& [number, rank] : study.ranks) {
    const double span = std::max(rank.span, study.span / 2);
    const double waiting =
        std::clamp(std::min(sums[number].first, seconds(rank.times->in_nccl)) / span, 0.0, 1.0);
    summary.ranks.push_back({number, static_cast<int>(std::lround(100 * waiting))});
    all_waiting += waiting;
    all_transfer += std::min(sums[number].second / span, 1 - waiting);
  }
  const double each = study.span / static_cast<double>(study.ranks.size());
  summary.waiting = duration_of(all_waiting * each);
  summary.transfer = duration_of(all_transfer * each);
}

}  // namespace

SummaryPtr summarize(std::span<const Timings> nodes, const model::JobInfo& job, Time now) {
  const Study study(nodes);
  if (study.span < kShortestSpan || study.pools.empty()) return nullptr;
  Summary summary{.until = now,
                  .span = duration_of(study.span),
                  .pause = duration_of(study.pause),
                  .has_stages = study.has_stages(),
                  .step = duration_of(study.step),
                  .rows = rows_of(study)};
  // A server's ranks wait for whichever of them takes the requests.
  if (!job.server) summary.conclusion = conclude(study, std::ssize(study.ranks) >= job.world_size);
  if (summary.rows.size() > kMaxRows) {
    summary.more_rows = static_cast<int>(summary.rows.size() - kMaxRows);
    summary.rows.resize(kMaxRows);
  }
  add_shares(study, summary);
  return std::make_shared<const Summary>(std::move(summary));
}

const RankWait* find_wait(const Summary& summary, int rank) {
  const auto found = std::ranges::lower_bound(summary.ranks, rank, {}, &RankWait::rank);
  return found != summary.ranks.end() && found->rank == rank ? &*found : nullptr;
}

double share_of(const Summary& summary, Duration time) {
  return seconds(time) / seconds(summary.span);
}

Duration per_step(const Summary& summary, Duration time) {
  return duration_of(share_of(summary, time) * seconds(summary.step));
}

}  // namespace ncclwatch::perf
