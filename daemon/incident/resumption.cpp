#include "daemon/incident/resumption.h"

#include <algorithm>

#include "daemon/incident/action_rules.h"
#include "daemon/incident/succession.h"

namespace ncclwatch::incident {
namespace {

using namespace model;

// Positions are compared and not times, since the wall clock may have been set in between.
struct Standstill {
  bool still_waits = false;
  bool has_moved = false;

  void add(const Rank& before, const Rank& now) {
    for (const Communicator& view : now.communicators) {
      const Communicator* earlier = find_communicator(before, view.id);
      if (earlier == nullptr || view.state == CommState::aborted) continue;
      for (const Position& position : view.positions) {
        const Position then = position_in(*earlier, position.channel);
        has_moved |= position.completed != then.completed;
        still_waits |= position.completed == then.completed && then.issued > then.completed;
      }
    }
  }
};

}  // namespace

// A pid alone may have been given out again, and a key alone may be the next run's.
const Rank* returned_rank(const Incident& stored, const Rank& rank, const Job& job) {
  const auto found = std::ranges::find_if(job.ranks, [&](const Rank& live) {
    if (live.pid != rank.pid) return false;
    if (rank.communicators.empty()) return job.info.key == stored.job.key;
    return std::ranges::any_of(rank.communicators, [&live](const Communicator& view) {
      const Communicator* same = find_communicator(live, view.id);
      return same != nullptr && same->rank == view.rank;
    });
  });
  return found != job.ranks.end() ? &*found : nullptr;
}

bool is_job_of(const Incident& stored, const Job& job) {
  return job.info.uid == stored.job.uid && std::ranges::any_of(stored.ranks, [&](const Rank& rank) {
           return returned_rank(stored, rank, job) != nullptr;
         });
}

bool still_stands(const Incident& stored, const Job& job, Time now) {
  // The job runs on through these two, and the tracker ends them in its own time.
  if (stored.verdict.kind == Kind::straggler) return true;
  if (stored.verdict.kind == Kind::mismatch && now - stored.captured_at < lingering_of(stored)) return true;
  Standstill standstill;
  for (const Rank& rank : stored.ranks) {
    if (const Rank* live = returned_rank(stored, rank, job)) standstill.add(rank, *live);
  }
  return standstill.still_waits || !standstill.has_moved;
}

void cut_off_actions(Incident& stored, Time now) {
  for (Action& action : stored.actions) {
    if (is_under_way(action))
      action = {action.kind, ActionState::failed, now, "the daemon stopped while " + action.detail};
  }
}

}  // namespace ncclwatch::incident
