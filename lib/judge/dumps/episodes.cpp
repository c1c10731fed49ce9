#include "lib/judge/dumps/episodes.h"

#include <numeric>
#include <set>

#include "lib/judge/dumps/dump_facts.h"

namespace ncclwatch::judge {
namespace {

using namespace std::chrono_literals;

// The error of a clock that was set by common operations, and of one that is taken on trust.
constexpr Duration kAlignedError = 200ms;
constexpr Duration kTrustedError = 2min;

// Grows episodes from the gravest dump outwards, along what the dumps have in common.
class Matcher {
 public:
  explicit Matcher(const std::vector<Incident>& dumps) : dumps_(dumps), is_placed_(dumps.size()) {
    for (const Incident& dump : dumps) {
      const DumpFacts& facts = facts_.emplace_back(facts_of(dump));
      // Each node names its own stragglers.
      if (dump.verdict.kind == Kind::straggler) continue;
      for (const auto& [link, seats] : facts.seats)
        holders_[{tenant_of(dump.job), link}].push_back(facts_.size() - 1);
    }
  }

  bool is_placed(std::size_t dump) const { return is_placed_[dump]; }

  Episode grow_from(std::size_t first) {
    group_ = {};
    join({{first}, true});
    const bool stands_alone = dumps_[first].verdict.kind == Kind::straggler;
    for (std::size_t next = 0; next < group_.joined.size() && !stands_alone; ++next) {
      const Candidate known = group_.joined[next];
      for (const auto& [link, seats] : facts_[known.dump].seats) {
        if (group_.followed.insert(link).second) follow(known, link);
      }
    }
    return {group_.joined.begin(), group_.joined.end()};
  }

 private:
  struct Candidate : Witness {
    bool is_aligned = false;
  };

  struct Group {
    std::vector<Candidate> joined;
    std::set<std::string> nodes;
    std::map<Link, std::set<int>> seats;
    std::set<Link> followed;
    std::set<std::size_t> tried;
  };

  void follow(const Candidate& known, const Link& link) {
    const Incident& first = dumps_[group_.joined.front().dump];
    std::vector<Candidate> fitting;
    for (const std::size_t other : holders_[{tenant_of(first.job), link}]) {
      if (!is_free(other) || !are_linked(known.dump, other, link) || !group_.tried.insert(other).second)
        continue;
      const std::optional<Duration> lead = clock_lead(facts_[other], facts_[known.dump]);
      const Candidate candidate{{other, lead ? known.clock_lead + *lead : Duration()},
                                lead && known.is_aligned};
      if (overlaps(candidate) && could_be_simultaneous(facts_[known.dump], facts_[other])) {
        fitting.push_back(candidate);
      }
    }
    // Of one node's dumps, the one of the same incident; else the nearest in time.
    std::ranges::stable_sort(fitting, {}, [&](const Candidate& each) {
      const Incident& dump = dumps_[each.dump];
      return std::pair(dump.id != first.id,
                       std::chrono::abs(dump.captured_at - each.clock_lead - first.captured_at));
    });
    for (const Candidate& candidate : fitting) {
      if (is_free(candidate.dump)) join(candidate);
    }
  }

  // Two runs can have the same launcher's key, and under NCCL_COMM_ID the same communicators.
  bool are_linked(std::size_t one, std::size_t other, const Link& link) const {
    // torchrun counts a restart only on the node that caused it.
    if (dumps_[one].job_wide && dumps_[one].id == dumps_[other].id) return true;
    const JobInfo& job = dumps_[one].job;
    if (job.launcher == dumps_[other].job.launcher && job.restart != dumps_[other].job.restart) return false;
    return std::holds_alternative<CommId>(link) || dumps_[one].id == dumps_[other].id ||
           !facts_[one].reaches_other_nodes || !facts_[other].reaches_other_nodes;
  }

  bool overlaps(const Candidate& candidate) const {
    const std::size_t first = group_.joined.front().dump;
    if (dumps_[first].job_wide && dumps_[first].id == dumps_[candidate.dump].id) return true;
    const Duration error = candidate.is_aligned ? kAlignedError : kTrustedError;
    const DumpFacts& own = facts_[candidate.dump];
    return own.holds_from - candidate.clock_lead - error <= facts_[first].holds_until &&
           facts_[first].holds_from + candidate.clock_lead - error <= own.holds_until;
  }

  bool is_free(std::size_t dump) const {
    if (is_placed_[dump] || group_.nodes.contains(dumps_[dump].node)) return false;
    for (const auto& [link, seats] : facts_[dump].seats) {
      const auto taken = group_.seats.find(link);
      const auto is_taken = [&taken](int seat) { return taken->second.contains(seat); };
      if (taken != group_.seats.end() && std::ranges::any_of(seats, is_taken)) return false;
    }
    return true;
  }

  void join(const Candidate& candidate) {
    is_placed_[candidate.dump] = true;
    group_.joined.push_back(candidate);
    group_.nodes.insert(dumps_[candidate.dump].node);
    for (const auto& [link, seats] : facts_[candidate.dump].seats) {
      group_.seats[link].insert(seats.begin(), seats.end());
    }
  }

  const std::vector<Incident>& dumps_;
  std::vector<DumpFacts> facts_;
  std::map<std::pair<std::string, Link>, std::vector<std::size_t>> holders_;  // By user.
  std::vector<bool> is_placed_;
  Group group_;
};

}  // namespace

std::vector<Episode> find_episodes(const std::vector<Incident>& dumps) {
  std::vector<std::size_t> order(dumps.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&dumps](std::size_t at) {
    const Incident& dump = dumps[at];
    const bool has_heard_others = dump.job_wide && dump.job_wide->nodes != 1;
    return std::tuple(has_heard_others, !was_asked_for(dump), dump.severity, dump.captured_at);
  });
  Matcher matcher(dumps);
  std::vector<Episode> episodes;
  for (const std::size_t dump : order) {
    if (!matcher.is_placed(dump)) episodes.push_back(matcher.grow_from(dump));
  }
  return episodes;
}

}  // namespace ncclwatch::judge
