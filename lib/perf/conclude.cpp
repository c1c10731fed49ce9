#include "lib/perf/conclude.h"

#include <ranges>
#include <set>
#include <tuple>
#include <utility>

namespace ncclwatch::perf {
namespace {

constexpr double kLeastCost = 0.1;
// In a step. The pollers of a busy node err by more than a shorter one.
constexpr double kLeastSeconds = 0.002;
constexpr double kLeastSlowdown = 1.5;

// A sum over pools, and the pool that adds most to it.
struct Sum {
  double total = 0;
  double most = 0;
  const Pool* pool = nullptr;

  void add(double time, const Pool& from) {
    if (time <= 0) return;
    total += time;
    if (time <= most) return;
    most = time;
    pool = &from;
  }
};

std::vector<int> ranks_in(const Pool& pool) {
  const auto ranks = std::views::keys(pool.members);
  return {ranks.begin(), ranks.end()};
}

std::set<std::string> nodes_of(const Study& study, const std::vector<int>& ranks) {
  std::set<std::string> nodes;
  for (const int rank : ranks) nodes.insert(*study.ranks.at(rank).node);
  return nodes;
}

Conclusion conclusion_at(const Study& study, Kind kind, double cost, std::vector<int> ranks,
                         const Member& member) {
  const Call& call = member.series->call;
  const std::set<std::string> nodes = nodes_of(study, ranks);
  return {.kind = kind,
          .cost = duration_of(std::min(cost, study.span)),
          .ranks = std::move(ranks),
          .nodes = {nodes.begin(), nodes.end()},
          .group = study.group(call.comm).name,
          .call = call,
          .line = study.line(call.site)};
}

// For each suspect, how much longer than itself the other ranks spend in its calls.
std::map<int, Sum> waits_caused(const Study& study, const std::map<int, double>& suspects) {
  std::map<int, Sum> caused;
  for (const Pool& pool : study.pools) {
    double time = 0;
    double launches = 0;
    for (const auto& [rank, member] : pool.members) {
      if (suspects.contains(rank)) continue;
      time += member.time;
      launches += member.launches;
    }
    for (const auto& [rank, member] : pool.members) {
      if (launches > 0 && suspects.contains(rank))
        caused[rank].add(time / launches * member.launches - member.time, pool);
    }
  }
  return caused;
}

// Every pipeline has some of the ranks, and they are all in pipelines.
bool is_stage(const Study& study, const std::vector<int>& ranks) {
  std::set<std::optional<int>> touched;
  for (const int rank : ranks) touched.insert(study.ranks.at(rank).pipeline);
  return !touched.contains(std::nullopt) &&
         std::ranges::all_of(std::views::values(study.ranks), [&](const auto& rank) {
           return !rank.pipeline || touched.contains(rank.pipeline);
         });
}

Side side_of(const StudiedRank& late, const StudiedRank& usual, double share) {
  const auto behind_gpu = [](const StudiedRank& rank) { return seconds(rank.times->behind_gpu) / rank.span; };
  if (behind_gpu(late) - behind_gpu(usual) >= share / 2) return Side::gpu;
  return usual.times->hides_host ? Side::unknown : Side::host;
}

// A late rank spends less time in NCCL than most. One that only passes a delay on has waited for it, and a
// pipeline's bubble is as long for every stage, so neither stands out.
Conclusion find_late_ranks(const Study& study, bool is_whole) {
  const auto in_nccl = [](const StudiedRank* rank) {
    return std::min(1.0, seconds(rank->times->in_nccl) / rank->span);
  };
  std::vector<const StudiedRank*> compared;
  for (const auto& [number, rank] : study.ranks) {
    if (rank.span >= study.span / 2) compared.push_back(&rank);
  }
  if (compared.empty()) return {};
  std::ranges::sort(compared, {}, in_nccl);
  const StudiedRank& usual = *compared[compared.size() / 2];
  const double least = std::max(kLeastCost, seconds(usual.times->margin) / study.span);
  std::map<int, double> shares;  // By how much of the time each suspect is late.
  for (const StudiedRank* rank : compared) {
    if (const double share = in_nccl(&usual) - in_nccl(rank); share >= least)
      shares[rank->times->rank] = share;
  }

  // A rank with other work, such as evaluation, may just have few calls.
  std::map<int, Sum> caused = waits_caused(study, shares);
  std::erase_if(shares,
                [&](const auto& each) { return caused[each.first].total < each.second * study.span / 3; });
  if (shares.empty()) return {};
  const auto [slowest, share] =
      *std::ranges::max_element(shares, {}, [](const auto& each) { return each.second; });
  std::vector<int> ranks;
  for (const auto& [rank, own] : shares) {
    if (own >= share / 2) ranks.push_back(rank);
  }
  const Member& member = caused.at(slowest).pool->members.at(slowest);
  const Kind kind = is_whole && is_stage(study, ranks) ? Kind::slow_stage : Kind::slow_rank;
  Conclusion found = conclusion_at(study, kind, share * study.span, std::move(ranks), member);
  found.after = study.line(member.part->after);
  found.side = side_of(study.ranks.at(slowest), usual, share);
  return found;
}

// The same, with the pauses and however few the waits. In a pipeline these may be part of a bubble.
Conclusion find_rare_waits(const Study& study) {
  std::map<int, double> waits;
  for (const Pool& pool : study.pools) {
    for (const auto& [rank, member] : pool.members) waits[rank] += pool.wait_of(member);
  }
  std::vector<double> all;
  for (const auto& [number, rank] : study.ranks) all.push_back(waits[number] += seconds(rank.times->pause));
  const double usual = median(all);
  const double cost = usual - std::ranges::min(all);
  if (cost < kLeastCost * (study.span + study.pause)) return {};
  Conclusion found{.kind = Kind::undecided, .cost = duration_of(cost)};
  for (const auto& [rank, wait] : waits) {
    if (wait <= usual - cost / 2 && !study.has_stages()) found.ranks.push_back(rank);
  }
  return found;
}

bool spans_stages(const Study& study, const std::vector<int>& ranks) {
  std::set<int> pipelines;
  return std::ranges::any_of(ranks, [&](int rank) {
    const std::optional<int>& pipeline = study.ranks.at(rank).pipeline;
    return pipeline && !pipelines.insert(*pipeline).second;
  });
}

// Among ranks that meet, even the one that waits least does so for long. Stages do that by design.
Conclusion find_turns(const Study& study) {
  std::map<std::vector<int>, std::map<int, Sum>> circles;
  for (const Pool& pool : study.pools) {
    if (!pool.has_long_waits) continue;
    std::map<int, Sum>& waits = circles[ranks_in(pool)];
    for (const auto& [rank, member] : pool.members) waits[rank].add(pool.wait_of(member), pool);
  }
  double cost = 0;
  Sum worst;
  std::set<int> involved;
  for (const auto& [ranks, waits] : circles) {
    const Sum least = std::ranges::min(std::views::values(waits), {}, &Sum::total);
    if (least.total < kLeastCost * study.span / 4 || spans_stages(study, ranks)) continue;
    double all = 0;
    for (const auto& [rank, wait] : waits) all += wait.total;
    // With even work nobody would wait. But if one waits far less, the rest of the others' wait is for that
    // one.
    const double in_common = least.total * static_cast<double>(ranks.size());
    cost += (2 * in_common >= all ? all : in_common) / static_cast<double>(study.ranks.size());
    involved.insert(ranks.begin(), ranks.end());
    if (least.total > worst.total) worst = least;
  }
  if (worst.pool == nullptr) return {};
  const auto& [rank, member] = *worst.pool->members.begin();
  if (cost < seconds(study.ranks.at(rank).times->margin)) return {};
  return conclusion_at(study, Kind::turns, cost, {involved.begin(), involved.end()}, member);
}

double seconds_per_byte(const Pool* pool) {
  const Member& member = pool->members.begin()->second;
  return pool->transfer * member.launches / std::max(member.bytes, 1.0);
}

// Over a slow link the members finish at different times, which looks like waiting. So all the time counts,
// of the member that spends least.
double least_seconds_per_byte(const Pool* pool) {
  const auto own = [](const Member& member) { return member.time / std::max(member.bytes, 1.0); };
  return std::ranges::min(std::views::values(pool->members) | std::views::transform(own));
}

// The same collective, from the same line, on groups that are laid out alike.
std::vector<std::vector<const Pool*>> siblings_in(const Study& study) {
  std::map<std::tuple<std::string, int, std::size_t, Call>, std::vector<const Pool*>> siblings;
  for (const Pool& pool : study.pools) {
    Call call = pool.call();
    const Group& group = study.group(std::exchange(call.comm, {}));
    if (is_collective(call.type) && pool.is_sampled && std::ssize(pool.members) == group.size)
      siblings[{group.name, group.size, nodes_of(study, ranks_in(pool)).size(), call}].push_back(&pool);
  }
  const auto lists = std::views::values(siblings);
  return {lists.begin(), lists.end()};
}

Conclusion find_slow_transfers(const Study& study) {
  std::map<model::CommId, Sum> losses;
  std::map<const Pool*, double> slowdowns;
  for (std::vector<const Pool*>& pools : siblings_in(study)) {
    if (pools.size() < 2) continue;
    std::ranges::sort(pools, {}, seconds_per_byte);
    const Pool* twin = pools[(pools.size() - 1) / 2];
    const double usual = seconds_per_byte(twin);
    for (const Pool* pool : pools) {
      const Member& member = pool->members.begin()->second;
      const double own = seconds_per_byte(pool);
      if (own <= kLeastSlowdown * usual) continue;
      const double in_transfers = own - usual;
      const double in_all = least_seconds_per_byte(pool) - least_seconds_per_byte(twin);
      // Beyond that, the rest has another cause.
      losses[pool->call().comm].add(std::clamp(in_all, in_transfers, 2 * in_transfers) * member.bytes, *pool);
      slowdowns[pool] = usual > 0 ? own / usual : 0;
    }
  }
  std::erase_if(losses, [&study](const auto& each) { return each.second.total < kLeastCost * study.span; });
  if (losses.empty()) return {};
  const Sum worst = std::ranges::max(std::views::values(losses), {}, &Sum::total);
  Conclusion found = conclusion_at(study, Kind::slow_group, worst.total, ranks_in(*worst.pool),
                                   worst.pool->members.begin()->second);
  found.slowdown = slowdowns.at(worst.pool);

  // Several slow groups may have one node in common.
  std::set<std::string> suspects(found.nodes.begin(), found.nodes.end());
  for (const auto& [comm, loss] : losses) {
    const std::set<std::string> nodes = nodes_of(study, ranks_in(*loss.pool));
    std::erase_if(suspects, [&nodes](const std::string& node) { return !nodes.contains(node); });
  }
  const auto is_elsewhere = [&](const StudiedRank& rank) { return !suspects.contains(*rank.node); };
  if (losses.size() > 1 && suspects.size() == 1 &&
      std::ranges::any_of(std::views::values(study.ranks), is_elsewhere)) {
    found.kind = Kind::slow_node;
    found.nodes = {*suspects.begin()};
    // A rank may be in several of those groups.
    std::map<int, double> by_rank;
    for (const auto& [comm, loss] : losses) {
      for (const int rank : std::views::keys(loss.pool->members)) by_rank[rank] += loss.total;
    }
    found.cost = duration_of(std::min(std::ranges::max(std::views::values(by_rank)), study.span));
  }
  return found;
}

}  // namespace

Conclusion conclude(const Study& study, bool is_whole) {
  const Conclusion costliest =
      std::ranges::max({find_late_ranks(study, is_whole), find_slow_transfers(study), find_turns(study)}, {},
                       &Conclusion::cost);
  const auto can_be_seen = [&study](const Conclusion& found) {
    return seconds(found.cost) / study.span * study.step >= kLeastSeconds;
  };
  if (seconds(costliest.cost) >= kLeastCost * study.span)
    return can_be_seen(costliest) ? costliest : Conclusion();
  // With many short waits, there would have been a conclusion.
  const auto is_long = [&study](const StudiedRank& rank) {
    return seconds(std::max(rank.times->margin, rank.times->pause)) >= kLeastCost * study.span;
  };
  return std::ranges::any_of(std::views::values(study.ranks), is_long) ? find_rare_waits(study)
                                                                       : Conclusion();
}

}  // namespace ncclwatch::perf
