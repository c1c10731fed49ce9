#include "lib/judge/judge.h"

#include "lib/judge/diagnose.h"
#include "lib/judge/severity.h"
#include "lib/judge/succession.h"

namespace ncclwatch::judge {
namespace {

bool is_straggler(const std::optional<Verdict>& verdict) {
  return verdict && verdict->kind == Kind::straggler;
}

RulingPtr shared(std::optional<Ruling> ruling) {
  return ruling ? std::make_shared<const Ruling>(std::move(*ruling)) : nullptr;
}

}  // namespace

bool is_graver(const Ruling& one, const Ruling& other) {
  return std::pair(one.severity, one.alerted_at.has_value()) >
         std::pair(other.severity, other.alerted_at.has_value());
}

void Judge::take_over(const Ruling& ruling, Time now) {
  if (open() != nullptr && !is_graver(ruling, *open())) return;
  clock_.resume(ruling.history, ruling.judged_at);
  (ruling.verdict.kind == Kind::straggler ? straggler_ : stall_).resume(ruling, now);
}

std::optional<Verdict> Judge::examine(const Observation& seen) {
  const Hearing* hearing = seen.hearing;
  const Policy policy = policy_for(seen.job, seen.policy);
  if (hearing == nullptr) {
    clock_.watch(seen.job, policy, open(), seen.now);
    return diagnose(seen.job, seen.policy, history(), seen.now, seen.straggler);
  }
  clock_.hear(seen.job, policy, open(), hearing->history, seen.now);
  std::optional<Verdict> verdict = diagnose(seen.job, seen.policy, history(), seen.now);
  if (hearing->mismatch && !(verdict && verdict->proven) &&
      (has_ended_everywhere(seen.job) || seen.now - hearing->mismatch->since >= kWaitForOtherSides)) {
    return hearing->mismatch;
  }
  return verdict;
}

RulingPtr Judge::rule(const Observation& seen, const std::optional<Verdict>& verdict) {
  if (RulingPtr last = std::exchange(followed_, nullptr)) {
    // This verdict was drawn without the leader's clocks, so only the next one counts.
    take_over(*last, seen.now);
    return last;
  }
  const Verdict none;
  std::optional<Ruling> ruling = stall_.step(seen, verdict && !is_straggler(verdict) ? *verdict : none);
  if (!ruling) return shared(rule_on_straggler(seen, verdict));
  straggler_.drop();
  // A leader may still have it open, and a new copy would replace this node's dump with one of dead ranks.
  if (ruling->resolved_at && has_ended(seen.job)) ended_id_ = ruling->id;
  return shared(std::move(ruling));
}

RulingPtr Judge::follow(const Observation& seen, const std::optional<Verdict>& own, RulingPtr leaders) {
  followed_.reset();
  if (!leaders || leaders->id == ended_id_) {
    if (open() != nullptr && open()->job_wide) stall_.drop();
    return rule(seen, is_straggler(own) ? own : std::nullopt);
  }
  stall_.drop();
  straggler_.drop();
  if (leaders->resolved_at) {
    ended_id_ = leaders->id;
    if (has_recovered(leaders->verdict, seen.job)) clock_.note_recovery(leaders->verdict, leaders->judged_at);
  } else {
    followed_ = leaders;
  }
  return leaders;
}

void Judge::hold(Time now) {
  stall_.hold(now);
  straggler_.hold(now);
}

Ruling Judge::capture(const Observation& seen, const std::optional<Verdict>& verdict) {
  Ruling ruling{.id = ids_.next(seen),
                .state = IncidentState::resolved,
                .opened_at = seen.now,
                .resolved_at = seen.now};
  redraw(ruling, seen, history(), verdict.value_or(healthy_verdict(seen.now)));
  return ruling;
}

// A finding covers only the last seconds, so how long a rank has straggled is kept here.
std::optional<Ruling> Judge::rule_on_straggler(const Observation& seen,
                                               const std::optional<Verdict>& verdict) {
  if (!is_straggler(verdict)) return straggler_.step(seen, {});
  if (std::exchange(last_straggled_at_, seen.now) < seen.now - seen.page_after() / 3)
    straggling_since_ = seen.now;
  const bool has_lasted = straggler_.open() != nullptr || seen.now - straggling_since_ >= seen.page_after();
  return straggler_.step(seen, has_lasted ? *verdict : Verdict());
}

}  // namespace ncclwatch::judge
