#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "daemon/cluster/digests/digest.h"
#include "lib/model/ruling.h"

// What the nodes of a job tell each other. docs/architecture.md describes the exchange.
namespace ncclwatch::cluster {

// A job's keys in etcd. Each belongs to the lease of the node that wrote it, so none is left behind.
struct Keys {
  std::string job;  // Ends in a slash.

  std::string leader() const { return job + "leader"; }
  std::string hook() const { return job + "hook"; }
  std::string nodes() const { return job + "nodes/"; }
  std::string members() const { return nodes() + "member/"; }
  std::string reports() const { return nodes() + "report/"; }
  std::string circular() const { return job + "perf/circular"; }
  std::string timings() const { return job + "perf/timings/"; }
};

struct Snooze {
  std::uint64_t id = 0;
  std::optional<Time> until;  // Empty if it is lifted.
};
BOOST_DESCRIBE_STRUCT(Snooze, (), (id, until))

// `leaving`: its ranks are no longer this job's. `stopping`: its daemon stops, and the ranks go on.
BOOST_DEFINE_ENUM_CLASS(Presence, staying, leaving, stopping)

// A later release's value. If that node's key goes, it is not taken for dead.
constexpr Presence if_unknown(Presence /*type*/) {
  return Presence::stopping;
}

// From each node, when something in it changes.
struct Membership {
  std::vector<int> ranks;
  bool ended = false;
  Presence presence = Presence::staying;
  // A node asks for a round by raising one of these. With `news`, the round starts at once.
  std::uint32_t waits = 0;
  std::uint32_t news = 0;
  std::optional<Snooze> snooze;  // Until the bulletin shows it.
  std::string hooked;            // The id of the last incident for which it ran the job's hook.
  bool has_twin = false;  // Its node runs another job that was launched alike. Until the bulletin shows it.
  std::vector<std::string>
      addresses;  // If it drops out, dead connections to these show that its ranks have too.
  std::vector<Digest> digests;
};
BOOST_DESCRIBE_STRUCT(Membership, (),
                      (ranks, ended, presence, waits, news, snooze, hooked, has_twin, addresses, digests))

// From the leader to all.
struct Bulletin {
  std::string leader;
  int nodes = 1;

  std::uint64_t round = 0;  // If it differs from `judged`, the leader is asking for reports.
  std::uint64_t judged = 0;
  bool inquiring = false;          // More rounds follow, even if no node asks.
  std::vector<int> focus;          // The nodes of these ranks report in full.
  std::optional<Dispute> dispute;  // The nodes add what they know of it to their reports.

  std::optional<Time> held_up_since;  // If set, nodes collect evidence.
  std::optional<model::Ruling> ruling;
  std::optional<Snooze> snooze;
  // For the next leader.
  std::vector<model::AbsentNode> lost;
  Duration longest_recovered_wait{};
  std::optional<Time> mismatch_judged_at;  // Nodes tell it back in their reports, also after they regroup.

  // The launcher's job id is not shared by all ranks; or it is shared by the ranks of several runs.
  bool incomplete = false;
  bool ambiguous = false;
  bool over = false;  // The run has ended, so nodes whose ranks have exited may go.

  std::string hooked;  // The id of the last incident for which any node ran the job's hook.
};
BOOST_DESCRIBE_STRUCT(Bulletin, (),
                      (leader, nodes, round, judged, inquiring, focus, held_up_since, ruling, snooze, lost,
                       longest_recovered_wait, incomplete, ambiguous, over, hooked, dispute,
                       mismatch_judged_at))

// From each node, once in a round.
struct Report {
  std::uint64_t round = 0;
  bool troubled = false;
  bool measuring = false;  // Its evidence is not in yet.
  model::Job job;
  // The readings of its ranks' clocks. It watches them at every tick, and the leader only in rounds.
  model::History history;
  // If the job ran on after a mismatch, the other nodes may no longer list its operations.
  std::optional<model::Verdict> mismatch;
  std::optional<Time> mismatch_judged_at;
  std::optional<model::Ruling> offer;  // What it concluded while it was cut off.
  // Of the bulletin's dispute: the ranks that made the call, or while that is not known, a digest of each
  // call.
  std::vector<model::Rank> recalled;
  std::optional<Digest> detail;
};
BOOST_DESCRIBE_STRUCT(Report, (),
                      (round, troubled, measuring, job, history, mismatch, offer, recalled, detail,
                       mismatch_judged_at))

// How long a node may report `measuring`. Rates take two samples.
inline constexpr Duration kMaxMeasuringTime = std::chrono::seconds(2);

// Nodes send at random moments within this time, so that etcd does not get all messages at once.
inline Duration spread_for(int nodes) {
  return nodes * std::chrono::microseconds(400);
}

// It names the sender, and what is wrong.
struct BadMessage : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Times travel as ages, so `now` is the sender's at one end and the receiver's at the other. Both throw
// BadMessage. What is decoded is safe to diagnose and to store.
template <typename Message>
std::string encode(const Message& message, std::string_view sender, Time now);
template <typename Message>
Message decode(std::string_view bytes, Time now);

}  // namespace ncclwatch::cluster
