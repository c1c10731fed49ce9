#pragma once

#include "daemon/cluster/rounds/hook_claim.h"
#include "daemon/cluster/rounds/leader.h"

namespace ncclwatch::cluster {

class Survey;

// This node's keys for one job, its watch on the leader's, and its part in elections. What is set here is
// written in the end, whatever happens to etcd in between.
class Seat {
 public:
  using Heard = std::function<void(const Bulletin&)>;

  Seat(Session& session, Keys keys, Heard heard);
  ~Seat();

  // Changing it takes `rewrite` too.
  Membership& membership() { return membership_; }
  const Membership& membership() const { return membership_; }
  void rewrite() { is_unwritten_ = true; }
  // Once; the round goes on without a report that is lost.
  void send(const Report& report, Time now);

  // The last one, even if its leader has gone.
  const Bulletin& bulletin() const { return bulletin_; }
  bool has_leader() const { return has_leader_ && reading_; }
  bool understands_leader() const { return !is_refused_; }
  // etcd refuses this job's calls.
  bool is_failing(Time now) const;

  bool claim_hook() { return hook_claim_.take(); }
  // Null while several runs share the keys, or this node is leaving.
  Survey* survey();

  // `to_go_on_with` is the ruling that this node would inherit as the leader.
  void tick(const Sight& sight, const model::Ruling* to_go_on_with);

  // Gives up the keys. Call it at each tick instead of the other, until it says that they are gone.
  bool leave(Presence presence, Time now);

 private:
  void follow_session();
  void write(Time now);
  void read();
  void take_leader(const Entry& entry);
  void campaign(const model::Ruling* to_go_on_with, Time now);

  Session& session_;
  Keys keys_;
  Heard heard_;
  LeaseId lease_ = 0;
  std::uint64_t epoch_ = 0;

  Membership membership_;
  bool is_unwritten_ = true;
  bool may_have_keys_ = false;
  bool is_seated_ = false;
  Call writing_;
  Call reporting_;
  Attempts writes_;

  Call reading_;  // The leader's key, and then the watch on it.
  Attempts reads_;
  Bulletin bulletin_;
  Revision bulletin_revision_ = 0;
  bool has_leader_ = false;
  bool is_refused_ = false;

  std::optional<Time> campaign_at_;
  Call campaigning_;
  std::vector<Revision> leader_alive_at_;  // Latest first.
  std::optional<Leader> leader_;
  HookClaim hook_claim_{session_, keys_.hook()};
  std::unique_ptr<Survey> survey_;
};

}  // namespace ncclwatch::cluster
