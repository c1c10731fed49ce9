#include "lib/perf/meter.h"

#include <algorithm>

namespace ncclwatch::perf {
namespace {

using namespace std::chrono_literals;

constexpr Duration kPeriod = 10s;
constexpr int kStepsPerPeriod = 4;
constexpr Duration kLongestPeriod = 150s;

constexpr std::size_t kMaxSeries = 192;
constexpr std::size_t kSamplesPerNode = 384;
constexpr std::size_t kFewestSamples = 5;

double time_in(const Series& series) {
  double time = 0;
  for (const Part& part : series.parts) time += seconds(part.time);
  return time;
}

}  // namespace

void Meter::follow(const model::Job& job) {
  std::erase_if(ranks_, [&job](const auto& entry) {
    const model::Rank* rank = find_rank(job.ranks, entry.first.first);
    return rank == nullptr || rank->pid != entry.first.second;
  });
  for (const model::Rank& rank : job.ranks) ranks_[{rank.rank, rank.pid}].follow(rank);
}

Duration Meter::span() const {
  Duration longest{};
  for (const auto& [name, rank] : ranks_) longest = std::max(longest, rank.span());
  return longest;
}

Time Meter::ended_at() const {
  Time last;
  for (const auto& [name, rank] : ranks_) last = std::max(last, rank.ended_at().value_or(last));
  return last;
}

bool Meter::is_due() const {
  const Duration length = span();
  const auto has_had_steps = [length](const auto& entry) {
    return length >= kStepsPerPeriod * entry.second.rhythm();
  };
  return length >= kLongestPeriod || (length >= period_ && std::ranges::all_of(ranks_, has_had_steps));
}

void Meter::turn() {
  for (auto& [name, rank] : ranks_) rank.turn();
  period_ = std::min(2 * period_, kPeriod);
}

Timings Meter::timings(const std::string& node) const {
  RankMeter::Sheet sheet;
  for (const auto& [name, rank] : ranks_) rank.write(name.first, sheet);
  Timings timings{.node = node, .ranks = std::move(sheet.ranks)};
  for (auto& [call, series] : sheet.series) timings.series.emplace_back(std::move(series)).call = call;
  if (timings.series.size() > kMaxSeries) {
    std::ranges::sort(timings.series, std::greater(), time_in);
    timings.series.resize(kMaxSeries);
  }
  for (Series& series : timings.series) {
    for (std::vector<Sample>* samples : {&series.polled, &series.timed}) {
      join(*samples, series.parts.size());
      keep_best(*samples, std::max(kFewestSamples, kSamplesPerNode / timings.series.size()));
    }
    if (auto group = sheet.groups.extract(series.call.comm))
      timings.groups.push_back(std::move(group.mapped()));
    if (auto line = sheet.lines.extract(series.call.site)) timings.lines.push_back(std::move(line.mapped()));
  }
  return timings;
}

}  // namespace ncclwatch::perf
