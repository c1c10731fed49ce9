#include "daemon/diagnose/diagnose.h"

#include "daemon/diagnose/activity.h"
#include "daemon/diagnose/clock.h"

namespace ncclwatch::diagnose {
namespace {

// Many ticks, so that a daemon which is itself held up still compares a job's last calls.
constexpr Duration kFreshCalls = std::chrono::seconds(5);

Policy policy_for(const Job& job, Policy policy) {
  policy.page_after = page_after_for(policy, job.info.page_after);
  policy.stall_after = std::min(policy.stall_after, policy.page_after);
  return policy;
}

void report_suspension(const Inquiry& inquiry, Findings& findings) {
  Verdict verdict{.kind = Kind::waiting, .severity = Severity::info};
  for (const Rank& rank : inquiry.job.ranks) {
    if (!is_stopped(rank)) continue;
    findings.excuses.push_back({rank.rank, Sign::strong});
    verdict.culprits.push_back(rank.rank);
  }
  if (inquiry.stalled.empty() || inquiry.now - inquiry.stalled.front()->since < inquiry.policy.stall_after)
    return;
  verdict.operation = inquiry.stalled.front()->first();
  verdict.since = inquiry.stalled.front()->since;
  verdict.summary = "the whole job is stopped or frozen";
  verdict.no_rank_at_fault = true;
  verdict.next_step = "nothing; the clock restarts when the job resumes";
  findings.verdicts.push_back(std::move(verdict));
}

Findings apply_rules(const Inquiry& inquiry) {
  Findings findings;
  // Comparing calls is the only costly rule, and an idle job has no new ones.
  if (!inquiry.stalled.empty() || inquiry.now - last_progress_of(inquiry.job) <= kFreshCalls) {
    const Rounds rounds(inquiry.job);
    find_mismatch(inquiry, rounds, findings);
    find_straggler(inquiry, rounds, findings);
  }
  if (is_suspended(inquiry.job)) {
    report_suspension(inquiry, findings);
    return findings;
  }
  find_departure(inquiry, findings);
  find_nccl_error(inquiry, findings);
  find_deadlock(inquiry, findings);
  find_stuck_ranks(inquiry, findings);
  find_stuck_transport(inquiry, findings);
  find_silence(inquiry, findings);
  return findings;
}

// One with proof; then a fault before a healthy wait; then the kind that is more often the cause.
std::optional<Verdict> best_of(std::vector<Verdict> verdicts) {
  // A rank seen at work explains a wait better than ranks that cannot be seen.
  if (std::ranges::find(verdicts, Kind::waiting, &Verdict::kind) != verdicts.end()) {
    std::erase_if(verdicts, [](const Verdict& verdict) { return verdict.kind == Kind::unknown; });
  }
  drop_later_warnings(verdicts);
  const auto best = std::ranges::min_element(verdicts, {}, [](const Verdict& verdict) {
    const bool is_proof = verdict.proven && verdict.severity == Severity::critical;
    return std::tuple(!is_proof, verdict.severity == Severity::info, verdict.kind, verdict.since);
  });
  if (best == verdicts.end()) return std::nullopt;
  best->severity = std::ranges::max(verdicts, {}, &Verdict::severity).severity;
  return std::move(*best);
}

}  // namespace

std::optional<Verdict> diagnose(const Job& job, const Policy& policy, const History& history, Time now) {
  if (job.ranks.empty()) return std::nullopt;
  const Policy own_policy = policy_for(job, policy);
  const JobIndex index(job);
  const std::vector<const Launch*> stalled = index.stalled(now, std::min(kConfirm, own_policy.stall_after));
  const WaitGraph graph = build_wait_graph(index, stalled, now);
  Findings findings = apply_rules({job, own_policy, history, now, index, stalled, graph});

  std::optional<Verdict> verdict = best_of(std::move(findings.verdicts));
  if (verdict) add_notes(job, *verdict);
  if (verdict && verdict->no_rank_at_fault) verdict->summary += "; no rank is at fault";
  if (!findings.excuses.empty()) {
    if (!verdict) verdict = healthy_verdict(now);
    verdict->excuses = std::move(findings.excuses);
  }
  return verdict;
}

std::optional<Time> evidence_wanted_since(const Job& job, const Policy& policy, Time now) {
  const Policy own_policy = policy_for(job, policy);
  const JobIndex index(job);
  const std::vector<const Launch*> stalled = index.stalled(now, own_policy.stall_after * 2 / 5);
  if (!stalled.empty()) return stalled.front()->since;
  return silent_since(index, now, own_policy.page_after / 2);
}

}  // namespace ncclwatch::diagnose
