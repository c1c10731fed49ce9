#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "lib/model/cause.h"
#include "lib/model/launcher.h"
#include "lib/model/note.h"

namespace ncclwatch::model {

// docs/verdicts.md gives each kind's condition. `none` is no fault, and opens no incident.
// clang-format off
BOOST_DEFINE_ENUM_CLASS(Kind,
    none, mismatch, rank_gone, deadlock, init_stuck, host_stuck, device_stuck, transport_stuck, unknown,
    waiting, silent, straggler, overdue)
// clang-format on

struct KindTraits {
  Kind kind = Kind::none;
  bool lingers = false;  // Its incident stays open for `page_after` after the last verdict.
  bool may_be_acted_on = true;
};

const KindTraits& traits_of(Kind kind);
// Of several findings, the one with the lowest number becomes the verdict.
int priority_of(Kind kind);

BOOST_DEFINE_ENUM_CLASS(Severity, info, warning, critical)

struct Excuse {
  int rank = 0;
  Sign sign = Sign::none;
};
BOOST_DESCRIBE_STRUCT(Excuse, (), (rank, sign))

// One step of a deadlock.
struct CycleStep {
  int rank = 0;
  Operation operation;
  int waits_for = 0;
};
BOOST_DESCRIBE_STRUCT(CycleStep, (), (rank, operation, waits_for))

// A communicator, as the job knows it.
struct Group {
  CommId id{};
  std::string name;
  int size = 0;
  std::vector<int> ranks;  // Global and ascending: the members that were seen.
  std::optional<SourceLine> created_at;
};
BOOST_DESCRIBE_STRUCT(Group, (), (id, name, size, ranks, created_at))

// Ranks that made the call in question from the same site.
struct Place {
  std::vector<int> ranks;  // Ascending.
  SiteId site = 0;
  // If that site has no line of the user's: the last one that has, among the rank's calls of that step.
  SiteId after = 0;
};
BOOST_DESCRIBE_STRUCT(Place, (), (ranks, site, after))

namespace blame {

struct NotKnown {};
BOOST_DESCRIBE_STRUCT(NotKnown, (), ())

// In a healthy wait, those that are awaited.
struct Ranks {
  std::vector<int> ranks;  // Ascending, and never empty.
};
BOOST_DESCRIBE_STRUCT(Ranks, (), (ranks))

// They have stopped reporting.
struct Nodes {
  std::vector<std::string> nodes;  // Sorted.
};
BOOST_DESCRIBE_STRUCT(Nodes, (), (nodes))

struct Nobody {
  std::vector<int> stopped;  // Of a suspended job. They count as awaited.
};
BOOST_DESCRIBE_STRUCT(Nobody, (), (stopped))

// The verdict's links. If they share an end and lead to several peers, that end.
struct Network {
  std::string node;
  // Both are empty if several of the node's adapters are cut off.
  std::string adapter;
  std::string address;

  bool operator==(const Network&) const = default;
};
BOOST_DESCRIBE_STRUCT(Network, (), (node, adapter, address))

// On none of the nodes that were judged.
struct Elsewhere {};
BOOST_DESCRIBE_STRUCT(Elsewhere, (), ())

}  // namespace blame

using Blame = std::variant<blame::NotKnown, blame::Ranks, blame::Nodes, blame::Nobody, blame::Elsewhere,
                           blame::Network>;

// A cause in sentences. Get them from report::words_of.
struct Words {
  std::string summary;
  std::string proof;
  std::string next_step;
};
BOOST_DESCRIBE_STRUCT(Words, (), (summary, proof, next_step))

struct Verdict {
  Kind kind = Kind::none;
  Severity severity = Severity::info;  // Now; the incident keeps the highest.
  Blame blame;
  Cause cause;
  Explanation explanation;
  // At the root of the wait; for a mismatch, the first that differs.
  std::optional<Operation> operation;
  Time since;      // The last progress.
  Duration age{};  // From `since` until the verdict was drawn.

  bool proven = false;
  // Launchers usually end such a job by themselves, so alerts wait for `page_hold`.
  bool held = false;
  // The waiting ranks had settled into a pattern.
  bool after_startup = false;
  std::vector<Excuse> excuses;          // The awaited ranks' signs of work.
  std::optional<Expectation> expected;  // The job's declared wait, running or run out.

  std::vector<Party> waiting;
  std::vector<OutsideParty> waiting_outside;  // The longest wait first.
  std::vector<Party> sides;                   // Of a mismatch.
  std::vector<CycleStep> cycle;
  std::vector<Link> links;
  std::vector<int> missing_ranks;  // Awaited, but not seen.
  // The communicators and the call sites that the verdict names, so that any node can word it.
  std::vector<Group> groups;
  std::vector<CallSite> sites;        // Ascending by id.
  std::vector<Place> places;          // The first few; the culprits' come first.
  std::optional<std::uint64_t> step;  // From 1, counted from the repeating pattern of launches.
  Launchers launchers;                // The job's, by which its ranks are named.
  std::vector<Note> notes;
  // Of a verdict that was read from a dump. These are shown, so the cause need not be one that we know.
  std::optional<Words> recorded;

  template <typename Whom>
  bool blames() const {
    return std::holds_alternative<Whom>(blame);
  }
  // Those that `blame` names, if any.
  const std::vector<int>& culprits() const;
  const std::vector<std::string>& missing_nodes() const;
};
BOOST_DESCRIBE_STRUCT(Verdict, (),
                      (kind, severity, blame, cause, explanation, operation, since, age, proven, held,
                       after_startup, excuses, expected, waiting, waiting_outside, sides, cycle,
                       missing_ranks, notes, recorded, groups, sites, places, step, launchers, links))

bool is_culprit(const Verdict& verdict, int rank);
// Empty unless the network is blamed.
blame::Network network_of(const Verdict& verdict);
bool same_conclusion(const Verdict& one, const Verdict& other);

inline Verdict healthy_verdict(Time now) {
  return {.cause = cause::Healthy{}, .since = now};
}

struct Policy {
  Duration stall_after = std::chrono::seconds(10);
  Duration page_after = std::chrono::seconds(60);
  Duration page_hold = std::chrono::seconds(45);
  Duration max_wait = std::chrono::minutes(30);
};
BOOST_DESCRIBE_STRUCT(Policy, (), (stall_after, page_after, page_hold, max_wait))

// A rank's clock. Each reading is the time at which a count would have begun if it had never been paused.
struct LastSigns {
  int rank = 0;
  std::optional<Time> any_at;        // Of the time without work.
  std::optional<Time> strong_at;     // Of the time in which the rank was not idle.
  std::optional<Time> gpu_at;        // Of the time in which its GPU did no work.
  std::optional<Time> watched_from;  // Of all time, but for pauses that the whole job took.
  std::optional<Time> blocked_at;    // Of the time in which it was plainly blocked.
};
BOOST_DESCRIBE_STRUCT(LastSigns, (), (rank, any_at, strong_at, gpu_at, watched_from, blocked_at))

// It is kept for when the rank that declared it is out of sight.
struct DeclaredWait {
  int rank = 0;
  Expectation expectation;
  Time seen_at;
};
BOOST_DESCRIBE_STRUCT(DeclaredWait, (), (rank, expectation, seen_at))

// What earlier diagnoses of a job mean for the next one.
struct History {
  std::vector<LastSigns> signs;  // Ascending by rank.
  Duration longest_recovered_wait{};
  // The job was last known to wait for a rank at work. The clock of ranks out of sight starts then.
  std::optional<Time> healthy_at;
  // Until then more nodes may join the job's leader, so no wait for ranks out of sight pages.
  std::optional<Time> gathering_until;
  std::optional<DeclaredWait> declared;
};
BOOST_DESCRIBE_STRUCT(History, (), (signs, longest_recovered_wait, healthy_at, gathering_until, declared))

// The job's own NCCLWATCH_PAGE_AFTER wins over the node's.
inline Duration page_after_for(const Policy& policy, const std::optional<Duration>& own) {
  return own.value_or(policy.page_after);
}

}  // namespace ncclwatch::model
