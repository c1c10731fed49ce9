#pragma once

#include <map>

#include "daemon/cluster/etcd/claims.h"
#include "daemon/cluster/rounds/member.h"

namespace ncclwatch::cluster {

// One node's part in the jobs that span nodes. Use it on the loop's thread only; no call blocks. At each
// tick, call `observe` for every job and then `end_tick`.
class Cluster {
 public:
  struct HeardSnooze {
    std::string job_key;
    std::optional<Duration> length;
  };

  explicit Cluster(Options options) : session_(std::move(options)) {}

  // `launcher_key` is the same on all nodes of the job, and may be another job's too.
  Guidance observe(const Sight& sight, const std::string& launcher_key);
  // Leaves the jobs that were not observed.
  void end_tick(Time now);

  // Since when the job has been held up anywhere, if the leader wants evidence.
  std::optional<Time> held_up_since(const std::string& job_key) const;
  // As of when the leader's verdict is known to hold, if at all.
  std::optional<Time> confirmed_at(const std::string& job_key) const;
  // This node judges the job alone, but has not been without a leader for long. It should not act yet.
  bool is_rejoining(const std::string& job_key) const;
  // Likewise, and it has not read a bulletin yet, so the job may have been snoozed without its knowledge.
  bool awaits_bulletin(const std::string& job_key) const;
  // Its ranks here have exited, and it must still be observed, because those elsewhere have not.
  bool still_needs(const std::string& job_key) const;
  // Another job that was launched alike has been seen.
  bool has_twin(const std::string& job_key) const;

  // Whether this node may run the job's hook now. Ask at each tick until it may.
  bool claim_hook(const std::string& job_key);
  // Tells the job's other nodes that this one has run the job's hook to its end.
  void note_hook(const model::Ruling& ruling);
  // On any node, as far as this one has heard.
  bool has_hook_run(const model::Ruling& ruling) const;

  // Tells the job's other nodes; no length lifts it.
  void snooze(const std::string& job_key, std::optional<Duration> length);
  std::vector<HeardSnooze> take_snoozes();

  // Has all nodes of the job report. Null if it has no others, or etcd is out of reach.
  std::shared_ptr<const Gathering> gather(const std::string& job_key);

  // Null if the job has no other nodes. It lasts until the next `observe` or `end_tick`.
  Survey* survey(const std::string& job_key);

  // Tells the other nodes that only the daemon stops. Call it again and again, until it says that it is done.
  bool stop(Time now);

  Claims& claims() { return claims_; }
  const model::ClusterHealth& health() { return session_.health(); }

 private:
  struct Place {
    std::unique_ptr<Member> member;
    std::string job_key;
    bool is_second = false;  // The launcher's group was taken by a twin.
    bool has_ended = false;
    bool is_over = false;
    bool is_observed = false;
    bool is_leaving = false;
    bool has_left = false;
  };

  // Asked for before this node had joined the job, as just after a restart.
  struct UntoldSnooze {
    std::optional<Time> until;
    Time asked_at;
  };

  Place* place_for(const Sight& sight, const std::string& launcher_key);
  Place* place_beside(Place& first, const model::Job& twin, const model::Job& job);
  Place* add_place(const model::Job& job, const std::string& group);
  const Place* find(const std::string& job_key) const;

  Session session_;
  Claims claims_{session_};
  std::map<std::pair<std::string, std::string>, Place> places_;  // By tenant and first group.
  std::map<std::string, UntoldSnooze> untold_;                   // By job key.
};

}  // namespace ncclwatch::cluster
