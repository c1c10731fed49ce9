#include "lib/judge/succession.h"

#include <algorithm>

#include "lib/judge/rules/outside.h"

namespace ncclwatch::judge {

using namespace std::chrono_literals;

namespace {

// A stall's incident is resolved after this long without a verdict.
constexpr Duration kRecovery = 500ms;
// Across nodes it takes several rounds.
constexpr Duration kTimeToConfirmLoss = 10s;

// It says that something failed elsewhere, and not what.
bool is_remote_error(const Verdict& verdict) {
  return verdict.kind == Kind::transport_stuck && verdict.proven && verdict.culprits().empty() &&
         !verdict.blames<blame::Network>();
}

// A rank whose creation of a communicator fails has left it too.
bool is_departure(const Verdict& verdict) {
  return verdict.kind == Kind::rank_gone || std::holds_alternative<cause::RankLeft>(verdict.cause);
}

bool has_left_since(const Rank& rank, Time time) {
  return rank.exited_at >= time || std::ranges::any_of(rank.communicators, [time](const Communicator& view) {
           return view.left_at >= time;
         });
}

// A rank that has aborted the communicator waits no more.
bool waits_in(const Rank& rank, const Operation& awaited) {
  const Communicator* view = find_communicator(rank, awaited.comm);
  if (view == nullptr || view->state == CommState::aborted) return false;
  return std::ranges::any_of(rank.operations, [&awaited](const Operation& own) {
    return own.comm == awaited.comm && own.seq == awaited.seq && channel_of(own) == channel_of(awaited) &&
           is_pending(own);
  });
}

// Of the parties that still have a living rank in sight, the one nearest to the cause decides.
bool is_still_waited_in(const Verdict& verdict, const Job& job) {
  for (const Party& party : verdict.waiting) {
    bool is_in_sight = false;
    for (const int number : party.ranks) {
      const Rank* rank = find_rank(job.ranks, number);
      if (rank == nullptr || rank->exited_at) continue;
      if (waits_in(*rank, party.operation)) return true;
      is_in_sight = true;
    }
    if (is_in_sight) return false;
  }
  return still_waits_outside(verdict.waiting_outside, job);
}

}  // namespace

bool page_stands(const Ruling& open, const Job& job) {
  return open.severity == Severity::critical && open.verdict.kind != Kind::mismatch &&
         is_still_waited_in(open.verdict, job);
}

bool has_recovered(const Verdict& verdict, const Job& job) {
  return std::ranges::any_of(verdict.waiting, [&job](const Party& party) {
    const Operation& operation = party.operation;
    return std::ranges::any_of(party.ranks, [&](int number) {
      const Rank* rank = find_rank(job.ranks, number);
      const Communicator* view = rank != nullptr ? find_communicator(*rank, operation.comm) : nullptr;
      return view != nullptr && view->state != CommState::aborted &&
             position_in(*view, channel_of(operation)).completed >= operation.seq;
    });
  });
}

bool is_out_of_sight(const Ruling& open, const Job& job, const Verdict& verdict) {
  const auto has_moved = [&open](const Rank& rank) { return rank.last_progress_at > open.judged_at; };
  if (!open.job_wide || open.verdict.severity == Severity::info || lists_all_ranks(job) ||
      std::ranges::any_of(job.ranks, has_moved)) {
    return false;
  }
  if (!is_at_work(verdict.kind)) return verdict.kind == Kind::none || verdict.kind == Kind::silent;
  // All ranks in sight are stopped, but those are not the whole job.
  if (verdict.blames<blame::Nobody>()) return true;
  const std::vector<int>& culprits = open.verdict.culprits();
  return open.severity == Severity::critical && !culprits.empty() &&
         std::ranges::none_of(culprits, [&job](int rank) { return find_rank(job.ranks, rank) != nullptr; });
}

bool is_being_taken_down(const Ruling& open, const Job& job, Time now) {
  const auto has_just_left = [now](const Rank& rank) { return rank.exited_at > now - kTimeToConfirmLoss; };
  const auto has_moved = [&open](const Rank& rank) {
    return !rank.exited_at && rank.last_progress_at > open.judged_at;
  };
  return std::ranges::any_of(job.ranks, has_just_left) && std::ranges::none_of(job.ranks, has_moved);
}

bool has_culprit_worked(const Ruling& open, const Verdict& next, const History& history) {
  // The clocks also restart while all ranks that are left are stopped.
  if (next.blames<blame::Nobody>()) return false;
  const auto works = [&open](const Excuse& excuse) { return is_culprit(open.verdict, excuse.rank); };
  const auto has_worked = [&open](const LastSigns& signs) {
    return signs.any_at > open.judged_at && is_culprit(open.verdict, signs.rank);
  };
  return std::ranges::any_of(next.excuses, works) || std::ranges::any_of(history.signs, has_worked);
}

bool is_losing_ranks(const Ruling& open, const Job& job) {
  const auto has_left = [&open](const Rank& rank) { return has_left_since(rank, open.verdict.since); };
  const auto still_waits = [&open](const Rank& rank) {
    return !rank.exited_at && std::ranges::any_of(rank.operations, [&open](const Operation& operation) {
      return is_pending(operation) && operation.entered_at <= open.opened_at;
    });
  };
  return open.verdict.severity != Severity::info && std::ranges::any_of(job.ranks, has_left) &&
         std::ranges::any_of(job.ranks, still_waits);
}

bool supersedes(const Verdict& next, const Ruling& open, Time severity_since) {
  const Verdict& current = open.verdict;
  // Losing sight of a culprit does not clear it.
  if (open.job_wide && next.kind == Kind::unknown && current.kind != Kind::unknown &&
      !is_at_work(current.kind) && current.severity != Severity::info && next.since <= open.judged_at) {
    return false;
  }
  if (current.kind == Kind::mismatch && current.operation) {
    // What differs later is a consequence; but members that come late can change the minority.
    return next.kind == Kind::mismatch && next.operation->comm == current.operation->comm &&
           next.operation->seq == current.operation->seq;
  }
  // The sockets that showed it go when a rank is killed, and are not seen again by a daemon that restarts.
  if (current.blames<blame::Network>() && current.severity == Severity::critical)
    return next.blames<blame::Network>() && next.severity == Severity::critical &&
           next.links.size() >= current.links.size();
  if (is_remote_error(next) && current.severity == Severity::critical && !current.culprits().empty())
    return false;
  if (is_departure(next) && current.severity != Severity::info) {
    if (is_remote_error(current)) return next.since <= severity_since + kExitDelay;
    // The victims of a hang time out or are killed, and must not take the blame for it.
    const auto has_left = [&next](const std::vector<int>& ranks) {
      return std::ranges::find_first_of(next.culprits(), ranks) != next.culprits().end();
    };
    const bool was_waiting = std::ranges::any_of(current.waiting, has_left, &Party::ranks) ||
                             std::ranges::any_of(current.waiting_outside, has_left, &OutsideParty::ranks);
    if (current.severity == Severity::warning) return has_left(current.culprits()) || !was_waiting;
    // Further ranks may have left with the first. Otherwise a page only learns that its culprits are gone.
    if (is_departure(current)) return has_left(current.culprits());
    return next.culprits() == current.culprits() && !was_waiting;
  }
  // Work after a page is no better explanation of it.
  if (next.kind == Kind::overdue && current.severity == Severity::critical)
    return current.kind == Kind::overdue && next.severity == Severity::critical;
  if (next.kind == Kind::waiting && current.kind == Kind::waiting) {
    // The awaited ranks arrive one by one.
    return next.culprits() == current.culprits() ||
           !std::ranges::includes(current.culprits(), next.culprits());
  }
  return current.severity != Severity::critical || next.severity == Severity::critical;
}

bool ends_incident(const Verdict& next, const Ruling& open, const Job& job) {
  if (open.verdict.kind == Kind::mismatch)
    return next.kind != Kind::mismatch && next.severity != Severity::info;
  if (open.severity != Severity::critical || next.severity == Severity::critical || page_stands(open, job))
    return false;
  return next.kind == Kind::waiting || has_recovered(open.verdict, job);
}

Duration lingering_of(Kind kind, Duration page_after) {
  return traits_of(kind).lingers ? page_after : kRecovery;
}

}  // namespace ncclwatch::judge
