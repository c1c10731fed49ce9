#include "lib/perf/study.h"

#include <limits>
#include <set>

#include "lib/perf/samples.h"

namespace ncclwatch::perf {
namespace {

// Two rounds of the agent's poller.
constexpr Duration kPolledError = std::chrono::milliseconds(4);
constexpr double kLeastShareOfLongWaits = 0.1;

// What all members say alike of a call.
Call common_part(Call call) {
  call.site = 0;
  if (call.from < 0) return call;
  call.type = model::OpType::Send;
  call.is_two_way = false;
  return call;
}

std::size_t count_ranks(const std::vector<const Series*>& all) {
  std::set<int> ranks;
  for (const Series* series : all) {
    for (const Part& part : series->parts) ranks.insert(part.rank);
  }
  return ranks.size();
}

std::vector<Sample> samples_of(const Pool& pool, std::vector<Sample> Series::* which) {
  std::vector<Sample> samples;
  for (const Series* series : pool.series) std::ranges::copy(series->*which, std::back_inserter(samples));
  join(samples, pool.members.size());
  return samples;
}

// Each estimate is too high in its own way. The rank that spends least may still wait at times, the poller
// misses short waits, and the GPU times few launches.
void estimate_transfer(Pool& pool) {
  double least = std::numeric_limits<double>::max();
  double mean = 0;
  for (const auto& [rank, member] : pool.members) {
    least = std::min(least, member.time / member.launches);
    mean += member.time / member.launches / static_cast<double>(pool.members.size());
  }
  const std::vector<Sample> timed = samples_of(pool, &Series::timed);
  const std::optional<double> polled_share = transfer_share(samples_of(pool, &Series::polled), kPolledError);
  const double share = std::min(polled_share.value_or(1), transfer_share(timed, {}).value_or(1));
  pool.timed_transfer = median_transfer(timed);
  pool.transfer = std::max(std::min(least, share * mean), pool.timed_transfer.value_or(0));
  pool.is_sampled = polled_share.has_value();
  pool.has_long_waits = polled_share.value_or(1) <= 1 - kLeastShareOfLongWaits;
}

}  // namespace

Study::Study(std::span<const Timings> nodes) {
  std::map<Call, std::vector<const Series*>> alike;
  for (const Timings& node : nodes) {
    for (const RankTimes& times : node.ranks) ranks[times.rank] = {&times, &node.node};
    for (const Group& group : node.groups) groups_[group.id] = &group;
    for (const Line& line : node.lines) {
      lines_[line.site] = &line;
      callers_[line.name].insert(line.caller);
    }
    for (const Series& series : node.series) alike[common_part(series.call)].push_back(&series);
  }
  if (ranks.empty()) return;
  measure_span();
  for (const auto& [call, series] : alike) add_pools(series);
  find_pipelines();
}

// A pause passes inside NCCL for the ranks that wait, and outside it for the others.
void Study::measure_span() {
  const auto median_of = [this](const auto& time_of) {
    std::vector<double> values;
    for (const auto& [number, rank] : ranks) values.push_back(time_of(*rank.times));
    return median(std::move(values));
  };
  const double whole = median_of([](const RankTimes& times) { return seconds(times.span); });
  pause = median_of([](const RankTimes& times) { return seconds(times.pause) + seconds(times.rest); });
  span = whole - pause;
  step = span > 0 ? median_of([](const RankTimes& times) { return seconds(times.step); }) * span / whole : 0;
  for (auto& [number, rank] : ranks) rank.span = seconds(rank.times->span) - pause;
}

// Ranks may make the same call from different lines, as in two branches of an `if`.
void Study::add_pools(const std::vector<const Series*>& alike) {
  std::map<model::SiteId, std::vector<const Series*>> by_site;
  for (const Series* series : alike) by_site[series->call.site].push_back(series);
  const std::size_t members = count_ranks(alike);
  std::vector<const Series*> rest;
  for (auto& [site, series] : by_site) {
    if (series.front()->call.from < 0 && count_ranks(series) == members) {
      add_pool(std::move(series));
    } else {
      rest.insert(rest.end(), series.begin(), series.end());
    }
  }
  add_pool(std::move(rest));
}

void Study::add_pool(std::vector<const Series*> series) {
  Pool pool{.series = std::move(series)};
  for (const Series* each : pool.series) {
    for (const Part& part : each->parts) {
      if (part.launches == 0 || !ranks.contains(part.rank)) continue;
      Member& member = pool.members[part.rank];
      member.launches += static_cast<double>(part.launches);
      member.bytes += static_cast<double>(part.bytes);
      member.time += seconds(part.time);
      if (member.part != nullptr && member.part->launches >= part.launches) continue;
      member.series = each;
      member.part = &part;
    }
  }
  if (pool.members.empty()) return;
  estimate_transfer(pool);
  pools.push_back(std::move(pool));
}

void Study::find_pipelines() {
  std::map<int, std::vector<int>> neighbours;
  for (const Pool& pool : pools) {
    const auto is_one_way = [](const Series* series) { return !series->call.is_two_way; };
    if (pool.call().from < 0 || pool.members.size() != 2 || std::ranges::none_of(pool.series, is_one_way))
      continue;
    const int one = pool.members.begin()->first;
    const int other = pool.members.rbegin()->first;
    neighbours[one].push_back(other);
    neighbours[other].push_back(one);
  }
  for (const auto& [first, unused] : neighbours) {
    for (std::vector<int> open{first}; !open.empty();) {
      const int rank = open.back();
      open.pop_back();
      std::optional<int>& pipeline = ranks.at(rank).pipeline;
      if (pipeline) continue;
      pipeline = first;
      std::ranges::copy(neighbours.at(rank), std::back_inserter(open));
    }
  }
}

bool Study::has_stages() const {
  return std::ranges::any_of(ranks, [](const auto& each) { return each.second.pipeline.has_value(); });
}

const Group& Study::group(model::CommId id) const {
  static const Group unknown;
  const auto found = groups_.find(id);
  return found != groups_.end() ? *found->second : unknown;
}

std::string Study::line(model::SiteId site) const {
  const auto found = lines_.find(site);
  if (found == lines_.end()) return "";
  const Line& line = *found->second;
  return callers_.at(line.name).size() > 1 && !line.caller.empty() ? line.name + " < " + line.caller
                                                                   : line.name;
}

}  // namespace ncclwatch::perf
