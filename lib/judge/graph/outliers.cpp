#include "lib/judge/graph/outliers.h"

#include <boost/container/small_vector.hpp>
#include <boost/container_hash/hash.hpp>
#include <boost/unordered/unordered_flat_map.hpp>
#include <functional>
#include <set>

#include "lib/judge/graph/conduct.h"
#include "lib/judge/graph/job_index.h"
#include "lib/judge/graph/parting.h"

namespace ncclwatch::judge {
namespace {

using Way = Conduct::Way;

// The past launches that are studied for all suspects together.
constexpr std::size_t kMaxStudied = 8 * kMaxPastLaunches;
// In a cycle, suspects whose launches agree this far from the one in question are studied as one.
constexpr std::uint64_t kNearby = 8;
// A majority that has left its routine is still believed if it is so many times the rest.
constexpr std::size_t kClearMajority = 3;

// Suspects of one side that have done alike.
struct Group {
  const Suspect* speaker = nullptr;  // The one of which most is known.
  boost::container::small_vector<int, 2> ranks;
  Trace trace;  // Kept only where there are two sides.
  Conduct conduct;
  bool has_one_site = true;

  std::uint64_t side() const { return speaker->side; }
};

std::size_t hash_of_launches_near(const Suspect& suspect) {
  std::size_t hash = 0;
  const std::uint64_t own = suspect.operation->launch;
  for_each_launch(*suspect.rank, [&](std::span<const Operation> launch) {
    const std::uint64_t number = launch.front().launch;
    if (number + kNearby >= own && number <= own + kNearby) boost::hash_combine(hash, fingerprint(launch));
  });
  return hash;
}

// Other communicators may show the routine more fully, or hide it with sizes that change all the time.
Trace clearest_trace(const Suspect& suspect, const Tags& in_question, std::size_t room) {
  const Trace whole = trace_of(*suspect.rank, suspect.operation->launch, room);
  Trace wide = whole.on(tags_of(communicators_of_threads(*suspect.rank, suspect.operation->thread)));
  Trace narrow = whole.on(in_question);
  if (wide.launches == narrow.launches) return wide;
  const bool is_clearer = Routine(narrow.before()).repeated() > Routine(wide.before()).repeated();
  return is_clearer ? std::move(narrow) : std::move(wide);
}

// Its thread's oldest unfinished launch, if that is before the one in question.
Suspect where_it_waits(Suspect suspect) {
  const Operation& own = *suspect.operation;
  const auto is_ahead = [&own](const Operation& each) {
    return each.thread == own.thread && each.launch < own.launch && is_pending(each);
  };
  const auto found = std::ranges::find_if(suspect.rank->operations, is_ahead);
  if (found != suspect.rank->operations.end()) suspect.operation = &*found;
  return suspect;
}

class Dispute {
 public:
  Dispute(const std::vector<Suspect>& suspects, bool is_cycle)
      : is_cycle_(is_cycle), count_(suspects.size()) {
    const auto known = [](const Suspect* each) {
      return std::pair(!each->rank->past.packed.empty(), each->rank->operations.size());
    };
    storage_.reserve(suspects.size());  // So that no group moves.
    boost::unordered_flat_map<std::pair<std::uint64_t, std::size_t>, Group*> group_of;
    for (const Suspect& suspect : suspects) {
      // Up to a mismatch, all have made the same calls.
      const auto [entry, is_new] =
          group_of.try_emplace({suspect.side, is_cycle ? hash_of_launches_near(suspect) : 0});
      if (is_new) groups_.push_back(entry->second = &storage_.emplace_back());
      Group& group = *entry->second;
      group.has_one_site &= is_new || suspect.operation->site == group.speaker->operation->site;
      if (is_new || known(&suspect) > known(group.speaker)) group.speaker = &suspect;
      group.ranks.push_back(suspect.rank->rank);
      ++sizes_[suspect.side];
      in_question_.set(tag_of(suspect.operation->comm));
    }
    has_any_past_ = std::ranges::any_of(storage_, has_past);
    for (Group& group : storage_) study(group, *group.speaker);
    sort_groups();
  }

  Outliers decide() {
    Outliers outliers = by_calls();
    // A host that runs ahead may be back in its routine by the time that its calls differ.
    if (!is_cycle_ && outliers.grounds == Grounds::tie) {
      study_where_they_wait();
      outliers = by_calls();
    }
    const auto is_blamed = [&outliers](const Group* group) {
      return std::ranges::binary_search(outliers.ranks, group->ranks.front());
    };
    if (groups_.size() == 1) return outliers;
    const Group& one = **std::ranges::find_if(groups_, is_blamed);
    const auto cleared = std::ranges::find_if_not(groups_, is_blamed);
    const Group* other = cleared != groups_.end() ? *cleared : groups_[1];
    const bool is_even = groups_.size() == 2 && one.ranks.size() == other->ranks.size() && one.has_one_site &&
                         other->has_one_site;
    consult_sites({{one.speaker, ranks_of({&one})}, {other->speaker, ranks_of({other})}, is_cycle_, is_even},
                  outliers);
    return outliers;
  }

 private:
  using Groups = std::vector<const Group*>;

  static bool has_past(const Group& group) { return !group.speaker->rank->past.packed.empty(); }

  void study(Group& group, const Suspect& viewpoint) const {
    const std::size_t room = std::max(kMaxStudied / groups_.size(), kKeptHistory);
    Trace trace = clearest_trace(viewpoint, in_question_, room);
    // Only some ranks of a large job report in full, and the end of a loop looks wrong in a short list.
    if (has_past(group) || !has_any_past_ || !trace.is_cut) group.conduct = conduct_of(trace);
    if (sizes_.size() == 2) group.trace = std::move(trace);
  }

  void study_where_they_wait() {
    for (Group& group : storage_) {
      const Suspect waiting = where_it_waits(*group.speaker);
      if (waiting.operation != group.speaker->operation) study(group, waiting);
    }
    sort_groups();
  }

  void sort_groups() {
    const auto known = [](const Group* group) {
      return std::pair(group->conduct.way != Way::no_pattern, group->ranks.size());
    };
    if (!std::ranges::is_sorted(groups_, std::greater(), known))
      std::ranges::stable_sort(groups_, std::greater(), known);
  }

  Outliers by_calls() const {
    const Groups breakers = find_breakers();
    if (const std::optional<std::uint64_t> majority = find_majority()) {
      const Group& usual = speaker_of(*majority);
      if (!breakers.empty() && has_broken(*majority)) return against_majority(usual);
      if (breakers.empty() || !is_cycle_) return minority(usual);
    } else if (auto outliers = by_extra_calls()) {
      return std::move(*outliers);
    }
    return breakers.empty() ? everyone(Grounds::tie) : blame(breakers, Grounds::broke_pattern);
  }

  template <typename Predicate>
  Groups select(const Predicate& is_wanted) const {
    Groups found;
    for (const Group* group : groups_) {
      if (is_wanted(*group)) found.push_back(group);
    }
    return found;
  }

  Groups all_of(std::uint64_t side) const {
    return select([side](const Group& each) { return each.side() == side; });
  }

  const Group& speaker_of(std::uint64_t side) const { return *all_of(side).front(); }

  static bool has_kept_so_far(const Group& group) {
    return group.conduct.way == Way::kept || group.conduct.way == Way::broke_later;
  }

  bool has_broken(std::uint64_t side) const {
    return speaker_of(side).conduct.way == Way::broke &&
           std::ranges::none_of(all_of(side), [](const Group* each) { return has_kept_so_far(*each); });
  }

  // The one largest side, if there are others.
  std::optional<std::uint64_t> find_majority() const {
    const auto size_of = [](const auto& side) { return side.second; };
    const auto [side, size] = *std::ranges::max_element(sizes_, {}, size_of);
    if (sizes_.size() == 1 || std::ranges::count(sizes_, size, size_of) > 1) return std::nullopt;
    return side;
  }

  // Those that left their routine, provided that another kept its own.
  Groups find_breakers() const {
    std::set<std::uint64_t> kept;
    for (const Group* group : select(has_kept_so_far)) kept.insert(group->side());
    if (kept.empty()) return {};
    Groups breakers = select(
        [&kept](const Group& each) { return each.conduct.way == Way::broke && !kept.contains(each.side()); });
    const auto has_kept = [](const Group& each) { return each.conduct.way == Way::kept; };
    if (!breakers.empty() || std::ranges::none_of(storage_, has_kept)) return breakers;
    // The stray call may be queued behind the one that is stuck, or lie before it.
    return select([](const Group& each) {
      return each.conduct.way == Way::broke || each.conduct.way == Way::broke_later;
    });
  }

  // The majority has left the routine that the others keep.
  Outliers against_majority(const Group& usual) const {
    const Slip& slip = usual.conduct.slip;
    // Programs do go on to something new.
    if (usual.conduct.is_foreign || may_be_barrier(*usual.speaker->operation)) return minority(usual);
    // Putting one call back mends both the job and the routine.
    if (slip.kind == SlipKind::skipped_calls && slip.count == 1)
      return blame(all_of(usual.side()), Grounds::smallest_edit);
    const std::size_t size = sizes_.at(usual.side());
    const bool is_clear = size >= kClearMajority * (count_ - size);
    return is_of_a_loop(slip) && is_clear ? minority(usual) : everyone(Grounds::conflict);
  }

  // Of two sides that go on to the same new call, the one that made calls on the way which fit no routine.
  std::optional<Outliers> by_extra_calls() const {
    if (sizes_.size() != 2) return std::nullopt;
    const Group& one = speaker_of(sizes_.begin()->first);
    const Group& other = speaker_of(std::next(sizes_.begin())->first);
    std::vector<Outliers> found;
    for (const auto& [ahead, behind] : {std::pair(&one, &other), std::pair(&other, &one)}) {
      const Slip extra = extra_launches(ahead->trace, behind->trace);
      if (extra.kind != SlipKind::extra_calls || behind->conduct.way != Way::broke ||
          !behind->conduct.is_foreign)
        continue;
      // Or it began one more round of the routine, and gave that up.
      const std::optional<bool> is_stray =
          has_kept_so_far(*ahead) ? ahead->conduct.follows_whole_rounds : ahead->conduct.way == Way::broke;
      if (!is_stray) return everyone(Grounds::conflict);
      if (*is_stray) found.push_back({ranks_of(all_of(ahead->side())), Grounds::smallest_edit, extra});
    }
    return found.size() == 1 ? std::optional(std::move(found.front())) : std::nullopt;
  }

  Outliers minority(const Group& usual) const {
    return blame(select([&usual](const Group& each) { return each.side() != usual.side(); }),
                 Grounds::minority);
  }

  Outliers everyone(Grounds grounds) const {
    return {ranks_of(select([](const Group& /*each*/) { return true; })), grounds};
  }

  Outliers blame(const Groups& culprits, Grounds grounds) const {
    Outliers outliers{ranks_of(culprits), grounds};
    const Group& odd = *culprits.front();
    if (std::ranges::all_of(culprits, [&odd](const Group* each) { return each->side() == odd.side(); }))
      outliers.slip = slip_of(odd);
    return outliers;
  }

  Slip slip_of(const Group& odd) const {
    if (odd.conduct.slip.kind != SlipKind::unknown && !has_kept_so_far(odd)) return odd.conduct.slip;
    const Groups others = select([&odd](const Group& each) { return each.side() != odd.side(); });
    if (sizes_.size() != 2) return {};
    const Group& usual = *others.front();
    if (usual.conduct.way == Way::broke && is_of_a_loop(usual.conduct.slip))
      return opposite_of(usual.conduct.slip);
    const Slip more = extra_launches(odd.trace, usual.trace);
    const Slip fewer = opposite_of(extra_launches(usual.trace, odd.trace));
    // Each makes the other's call later: in another order, or after one of them has gone on to its next step.
    if (more.count != 0 && fewer.count != 0) return {};
    const Slip slip = more.count != 0 ? more : fewer;
    // It may be one call with other arguments, which comes again later.
    const bool is_alike = odd.speaker->operation->type == usual.speaker->operation->type;
    return is_alike && slip.count == 1 && !is_of_a_loop(slip) ? Slip() : slip;
  }

  static std::vector<int> ranks_of(const Groups& groups) {
    std::vector<int> ranks;
    for (const Group* group : groups) ranks.insert(ranks.end(), group->ranks.begin(), group->ranks.end());
    return ascending(std::move(ranks));
  }

  bool is_cycle_;
  std::size_t count_;
  boost::unordered_flat_map<std::uint64_t, std::size_t> sizes_;  // By side.
  std::vector<Group> storage_;
  Groups groups_;  // Those of which most is known first.
  Tags in_question_;
  bool has_any_past_ = false;
};

}  // namespace

Outliers outliers_of_mismatch(const std::vector<Suspect>& suspects) {
  return Dispute(suspects, false).decide();
}

Outliers outliers_of_cycle(const std::vector<Suspect>& suspects) {
  return Dispute(suspects, true).decide();
}

}  // namespace ncclwatch::judge
