#pragma once

#include "daemon/cluster/digests/call_log.h"
#include "daemon/cluster/rounds/confirmation.h"
#include "daemon/cluster/rounds/gathering.h"
#include "daemon/cluster/rounds/seat.h"
#include "daemon/cluster/rounds/trigger.h"

namespace ncclwatch::cluster {

// What the cluster says of one job on this node.
struct Guidance {
  // The leader's word stands in for the node's own verdict. If not, the rest is empty.
  bool is_job_wide = false;
  model::RulingPtr ruling;  // The job's latest. Null if there is none.
};

// Where the nodes of a job meet if its launcher's variables mislead.
std::string group_of(const model::Communicator& world);

// This node in one job: it calls for rounds, answers them, and decides whether the leader can be relied on.
class Member {
 public:
  // `earlier` is this node in the job's last run, if that has only just ended here.
  Member(Session& session, std::string tenant, const std::string& group, const Member* earlier = nullptr);

  Guidance observe(const Sight& sight);

  // For a job that is no longer here. Call it at each tick, until it says that it is done.
  bool leave(Presence presence, Time now) { return seat_->leave(presence, now); }

  // Every rank of the job has exited, or this node's have and it has lost touch with the rest.
  bool is_over(Time now) const;
  bool is_failing(Time now) const { return seat_->is_failing(now); }
  std::optional<Time> held_up_since() const { return held_up_since_; }
  std::optional<Time> confirmed_at() const { return confirmation_.at(); }
  // It judges alone, but may soon hear of a snooze, or that another node runs the job's hook.
  bool is_rejoining(Time now) const;
  bool has_heard_leader() const { return has_heard_; }
  // Empty while this node judges alone.
  std::string leader() const { return is_apart() ? "" : seat_->bulletin().leader; }

  // Another job that was launched alike has been seen, here or elsewhere.
  bool has_twin() const { return has_twin_; }
  // Tells the other nodes of one that runs here, since some of them may be running that.
  void report_twin();

  Survey* survey() { return seat_->survey(); }

  bool claim_hook();
  void note_hook(const std::string& incident_id);
  bool has_hook_run(const std::string& incident_id) const { return seat_->bulletin().hooked == incident_id; }

  void snooze(std::optional<Time> until);
  // One that another node has set or lifted since the last call.
  std::optional<Snooze> take_snooze() { return std::exchange(heard_snooze_, std::nullopt); }

  // It goes on for as long as anybody holds it, and those who ask meanwhile share it.
  std::shared_ptr<const Gathering> gather();

 private:
  // Whose ruling counts on this node. On the way back from `apart`, a round must weigh this node's own
  // ruling.
  enum class State {
    following,  // The leader's.
    apart,      // Its own.
    offering,   // Its own, which it has sent to the leader in the present round.
    weighed,    // Its own, until the next tick: the leader has weighed it.
  };

  bool is_apart() const { return state_ != State::following; }
  Keys keys() const;
  void take_seat(const std::string& group);
  bool regroup(const Sight& sight);
  void hear(const Bulletin& bulletin);
  void end_round(const Bulletin& bulletin);
  void note_standing(const Bulletin& bulletin);
  model::RulingPtr told_ruling() const { return rounds_on_trial_ > 0 ? nullptr : ruling_; }
  void hear_snooze(const Snooze& told, Time now);
  void keep_membership(const model::Job& job);
  void send_digests(const Sight& sight);
  void call_if_needed(const Sight& sight);
  void keep_gathering(Time now);
  void answer(const Sight& sight);
  bool must_reconcile(const Sight& sight) const;
  void stand_apart(Time now);
  void decide_on_following(const Sight& sight);

  Session& session_;
  std::string tenant_;
  std::string group_;
  std::string next_group_;  // Once it has left this one.
  std::optional<Seat> seat_;
  RoundTrigger trigger_;
  Confirmation confirmation_;
  CallLog calls_;
  std::optional<Time> digests_at_;
  std::optional<Time> mismatch_judged_at_;
  std::weak_ptr<Gathering> gathering_;
  Time next_gathering_at_;

  bool has_twin_ = false;
  bool has_heard_ = false;
  // Until so many more rounds have shown that it belongs to the job, it takes over no incident and no snooze.
  int rounds_on_trial_ = 0;
  std::string own_incident_;  // The id of the one that is open on this node.

  model::RulingPtr ruling_;   // The leader's latest.
  std::string earlier_page_;  // The id of an incident that other nodes may still have for the last run.
  std::optional<Time> held_up_since_;
  std::optional<Time> measuring_since_;
  Snooze known_snooze_;
  std::optional<Snooze> heard_snooze_;

  std::uint64_t asked_ = 0;
  std::optional<Time> answer_at_;
  std::optional<Time> answered_at_;  // While that round is not judged.
  std::optional<Time> call_at_;
  bool has_called_ = false;
  std::uint64_t told_news_ = 0;
  bool told_trouble_ = false;

  State state_ = State::following;
  Time apart_since_;
  std::optional<Time> leaderless_since_;  // No leader could be reached or understood.
  bool has_answered_apart_ = false;
  model::Severity offered_ = model::Severity::info;  // Of its own ruling, in its last report.
  std::optional<Time> unheard_since_;                // It has been in trouble, with no word from the leader.
};

}  // namespace ncclwatch::cluster
