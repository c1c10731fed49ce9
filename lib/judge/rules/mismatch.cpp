#include <boost/container/small_vector.hpp>
#include <set>

#include "lib/judge/graph/attendance.h"
#include "lib/judge/graph/outliers.h"
#include "lib/judge/graph/replay_rounds.h"
#include "lib/judge/graph/signature.h"
#include "lib/judge/rules/findings.h"
#include "lib/judge/rules/whereabouts.h"

namespace ncclwatch::judge {
namespace {

// A user-defined reduction is a local handle, which says nothing about other ranks'.
bool is_custom(const Call& call) {
  return call.operation->reduction == Reduction::custom;
}

bool agrees(const Round& round) {
  const Operation& first = *round.front().operation;
  const bool with_reduction = std::ranges::none_of(round, is_custom);
  return std::ranges::all_of(round, [&](const Call& call) {
    return signature_of(*call.operation, with_reduction) == signature_of(first, with_reduction);
  });
}

// Its position is counted with the replays, so the calls' own numbers do not tell it.
bool counts_replays(const Round& round) {
  return std::ranges::any_of(round, [&round](const Call& call) {
    return call.operation->graph_site != 0 || call.operation->seq != round.front().operation->seq;
  });
}

// Eager calls are numbered apart from replays, and one rank may call eagerly what another replays. So beside
// graphs, equal numbers are one position only while the calls run and all have replayed equally often.
bool may_be_misnumbered(const JobIndex& index, const Round& round) {
  const CommId comm = round.front().operation->comm;
  if (std::ranges::none_of(index.members(comm), &Member::has_graphs)) return false;
  std::set<std::uint64_t> replays;
  bool is_over = true;
  for (const auto& [rank, operation] : round) {
    const Communicator* view = find_communicator(*rank, comm);
    if (view == nullptr || (operation->gpu_observed && !operation->started_at)) return true;
    replays.insert(replays_in(*view, channel_of(*operation)).issued);
    is_over &= operation->completed_at.has_value();
  }
  return is_over || replays.size() > 1;
}

// Most of these lists have one item, and every rank of a large job may need its own.
template <typename Item>
using Few = boost::container::small_vector<Item, 1>;

// One rank's calls over a range of positions.
using Calls = Few<Call>;

// The rank's listed calls in the channel of `call`, by position.
void list_channel(const Call& call, Calls& calls) {
  const Channel channel = channel_of(*call.operation);
  calls.clear();
  for (const Operation& other : call.rank->operations) {
    if (other.comm == call.operation->comm && channel_of(other) == channel)
      calls.push_back({call.rank, &other});
  }
  std::ranges::sort(calls, {}, [](const Call& each) { return each.operation->seq; });
}

// The smallest range of positions around a round, across whose ends every rank's order is fixed.
std::pair<std::uint64_t, std::uint64_t> range_around(const Round& round) {
  const Operation& first = *round.front().operation;
  std::uint64_t low = first.seq;
  std::uint64_t high = first.seq;
  if (lane_of(first.type) != Lane::collective || counts_replays(round)) return {low, high};
  std::set<std::uint64_t> tied_to_next;
  Calls calls;
  for (const Call& call : round) {
    list_channel(call, calls);
    for (std::size_t at = 1; at < calls.size(); ++at) {
      if (in_no_order(*calls[at - 1].operation, *calls[at].operation))
        tied_to_next.insert(calls[at - 1].operation->seq);
    }
  }
  while (tied_to_next.contains(low - 1)) --low;
  while (tied_to_next.contains(high)) ++high;
  return {low, high};
}

// Widens a round to that range.
std::vector<Calls> widen(const Round& round) {
  const auto [low, high] = range_around(round);
  std::vector<Calls> ranks;
  ranks.reserve(round.size());
  Calls listed;
  for (const Call& call : round) {
    Calls& calls = ranks.emplace_back();
    if (low == high) {
      calls.push_back(call);
      continue;
    }
    list_channel(call, listed);
    for (const Call& each : listed) {
      if (each.operation->seq >= low && each.operation->seq <= high) calls.push_back(each);
    }
  }
  return ranks;
}

using Signatures = Few<Signature>;  // Sorted.

struct Side {
  Signatures asked;
  Few<Calls> ranks;
};

// Ranks that agree, the fullest first. One that has issued only part of a side's calls joins it,
// unless that part fits several.
std::vector<Side> sides_of(std::vector<Calls> ranks, bool with_reduction) {
  if (!std::ranges::is_sorted(ranks, std::greater(), std::ranges::size))
    std::ranges::stable_sort(ranks, std::greater(), std::ranges::size);
  std::vector<Side> sides;
  sides.reserve(ranks.size());
  std::pmr::monotonic_buffer_resource memory;
  std::pmr::map<Signatures, Few<std::size_t>> fitting(&memory);
  Signatures asked;
  for (Calls& calls : ranks) {
    asked.clear();
    for (const Call& call : calls) asked.push_back(signature_of(*call.operation, with_reduction));
    std::ranges::sort(asked);
    const auto [entry, is_new] = fitting.try_emplace(asked);
    Few<std::size_t>& fits = entry->second;
    for (std::size_t at = 0; is_new && at < sides.size() && sides[at].asked.size() > asked.size(); ++at) {
      if (std::ranges::includes(sides[at].asked, asked)) fits.push_back(at);
    }
    if (fits.empty()) {
      fits.push_back(sides.size());
      sides.push_back({.asked = asked});
    }
    if (fits.size() == 1) sides[fits.front()].ranks.push_back(std::move(calls));
  }
  return sides;
}

// The first of `calls` that `other` has no match for.
const Call& first_unmatched(const Calls& calls, const Side& other, bool with_reduction) {
  if (calls.size() == 1) return calls.front();
  std::multiset<Signature> unused(other.asked.begin(), other.asked.end());
  for (const Call& call : calls) {
    if (!unused.extract(signature_of(*call.operation, with_reduction))) return call;
  }
  return calls.front();
}

Difference difference_of(const Operation& odd, const Operation& usual, const Rank& usual_rank,
                         const Outliers& outliers) {
  if (odd.graph_site != usual.graph_site) return Difference::graph;
  if (outliers.slip.kind != SlipKind::unknown || outliers.are_unrelated ||
      may_be_barrier(odd) != may_be_barrier(usual))
    return Difference::call;
  const Signature one = signature_of(odd, true);
  const Signature other = signature_of(usual, true);
  // A call that the others make too, only at another position, was not given wrong arguments.
  const bool is_misplaced = std::ranges::any_of(usual_rank.operations, [&](const Operation& each) {
    return each.comm == odd.comm && signature_of(each, true) == one;
  });
  if (one.type != other.type || (is_misplaced && one.bytes != other.bytes)) return Difference::call;
  if (odd.dtype != usual.dtype && (one.dtype != other.dtype || odd.count == usual.count))
    return Difference::dtype;
  if (one.bytes != other.bytes) return Difference::size;
  return one.root != other.root ? Difference::root : Difference::reduction;
}

// When the last of the calls was made or started. One that is queued moves with its communicator.
Time latest_move(const Round& round) {
  Time latest = Time::min();
  for (const auto& [rank, operation] : round) {
    const Communicator* view = operation->started_at ? nullptr : find_communicator(*rank, operation->comm);
    const auto moved = view != nullptr ? view->last_progress_at : operation->started_at;
    latest = std::max({latest, operation->entered_at, moved.value_or(latest)});
  }
  return latest;
}

// A root can finish its part, and run far ahead.
bool is_leaving_the_list(const Call& call) {
  const std::span later(call.operation, std::to_address(call.rank->operations.end()));
  return !is_pending(*call.operation) &&
         later.size() - std::ranges::count_if(later, is_pending) > kKeptHistory / 2;
}

// Members that come late, and the calls that follow, change who is to blame. So they get a moment.
bool is_too_early(const Inquiry& inquiry, const Round& round) {
  if (inquiry.now - latest_move(round) >= kConfirm || has_ended(inquiry.job)) return false;
  if (std::ranges::any_of(round, is_leaving_the_list)) return false;
  // Where all have finished, the job runs on and the calls will be gone in a moment.
  if (std::ranges::any_of(round, [](const Call& call) { return is_pending(*call.operation); })) return true;
  const Counterparts all = counterparts_of(inquiry.index, *round.front().rank, *round.front().operation);
  if (counts_replays(round)) return round.size() < all.members.size();
  return std::ranges::any_of(all.members, [&](const Member& member) {
    return position_in(*member.view, all.channel).issued < round.front().operation->seq;
  });
}

Finding verdict_for(const Inquiry& inquiry, const std::vector<Side>& sides, bool with_reduction) {
  Verdict verdict{.kind = Kind::mismatch, .severity = severity_of(Standing::proof), .proven = true};
  verdict.sides.reserve(sides.size());
  std::vector<Suspect> suspects;
  for (std::size_t number = 0; number < sides.size(); ++number) {
    Party party;
    for (const Calls& calls : sides[number].ranks) {
      const Call& odd = first_unmatched(calls, sides[number == 0 ? 1 : 0], with_reduction);
      if (party.ranks.empty()) party.operation = *odd.operation;
      party.ranks.push_back(odd.rank->rank);
      suspects.push_back({odd.rank, odd.operation, number});
    }
    party.ranks = ascending(std::move(party.ranks));
    verdict.sides.push_back(std::move(party));
  }
  const Outliers outliers = outliers_of_mismatch(suspects);
  verdict.blame = blame::Ranks{outliers.ranks};
  // The culprits' sides come first.
  std::ranges::stable_partition(verdict.sides, [&outliers](const Party& side) {
    return std::ranges::any_of(
        side.ranks, [&outliers](int rank) { return std::ranges::binary_search(outliers.ranks, rank); });
  });
  const Party& odd = verdict.sides.front();
  const Party& usual = verdict.sides.back();
  verdict.operation = usual.operation;
  verdict.since = std::max(odd.operation.entered_at, usual.operation.entered_at);
  const Rank& usual_rank = *find_rank(inquiry.job.ranks, usual.ranks.front());
  verdict.cause =
      cause::Mismatch{odd, usual, difference_of(odd.operation, usual.operation, usual_rank, outliers),
                      outliers.grounds, outliers.slip};
  verdict.places = places_of(suspects, outliers);
  // A rank that is stuck on several communicators is listed under the one in question.
  NodeIds ends = foremost_launches(inquiry.graph);
  std::ranges::stable_partition(
      ends, [&](NodeId id) { return inquiry.graph[id].operation->comm == usual.operation.comm; });
  return {std::move(verdict), std::move(ends), outliers.moment};
}

Time latest_entry(const Round& round) {
  return std::ranges::max(round, {}, [](const Call& call) { return call.operation->entered_at; })
      .operation->entered_at;
}

// An old mismatch that the job outlived must not hide what happens to it now.
void drop_outlived(const Inquiry& inquiry, std::vector<Round>& rounds) {
  std::set<CommId> stalled;
  for (const Launch* launch : inquiry.stalled) stalled.insert(launch->first().comm);
  std::erase_if(rounds, [&](const Round& round) {
    const bool is_stalled = stalled.contains(round.front().operation->comm);
    const bool is_over =
        std::ranges::all_of(round, [](const Call& call) { return call.operation->completed_at.has_value(); });
    return (is_over || !is_stalled) && inquiry.now - latest_entry(round) > inquiry.policy.page_after;
  });
}

// What differs after the first is usually its consequence.
std::vector<const Round*> in_order_of_entry(const JobIndex& index, const std::vector<Round>& rounds) {
  std::multimap<std::pair<Time, std::uint64_t>, const Round*> by_entry;
  for (const Round& round : rounds) {
    const Call first =
        std::ranges::min(round, {}, [](const Call& call) { return call.operation->entered_at; });
    by_entry.emplace(std::pair(first.operation->entered_at, first.operation->seq), &round);
  }
  std::vector<const Round*> ordered;
  for (const auto& [entry, round] : by_entry) ordered.push_back(round);
  if (ordered.size() < 2) return ordered;
  // A rank that runs ahead can enter a round early, which another reaches only after it has gone wrong.
  std::vector<std::uint64_t> launches(index.job().ranks.size());
  for (const auto& [rank, operation] : *ordered.front()) launches[index.place_of(*rank)] = operation->launch;
  std::ranges::stable_partition(ordered, [&](const Round* round) {
    const auto is_before = [&](const Call& call) {
      return call.operation->launch < launches[index.place_of(*call.rank)];
    };
    return std::ranges::any_of(*round, is_before);
  });
  return ordered;
}

}  // namespace

void find_mismatch(const Inquiry& inquiry, Findings& findings) {
  std::vector<Round> differing = differing_rounds(inquiry.index);
  std::erase_if(differing,
                [&inquiry](const Round& round) { return may_be_misnumbered(inquiry.index, round); });
  std::ranges::move(differing_replays(inquiry.index), std::back_inserter(differing));
  std::erase_if(differing, [&inquiry](const Round& round) {
    return agrees(round) || !inquiry.index.is_numbered_alike(round.front().operation->comm);
  });
  if (differing.empty()) return;
  drop_outlived(inquiry, differing);

  std::set<const Operation*> compared;
  for (const Round* const next : in_order_of_entry(inquiry.index, differing)) {
    const Round& round = *next;
    if (compared.contains(round.front().operation)) continue;
    std::vector<Calls> ranks = widen(round);
    for (const Call& call : ranks.front()) compared.insert(call.operation);
    const bool with_reduction =
        std::ranges::none_of(ranks, [](const Calls& calls) { return std::ranges::any_of(calls, is_custom); });
    const std::vector<Side> sides = sides_of(std::move(ranks), with_reduction);
    if (sides.size() < 2) continue;
    if (!is_too_early(inquiry, round))
      findings.verdicts.push_back(verdict_for(inquiry, sides, with_reduction));
    return;
  }
}

}  // namespace ncclwatch::judge
