#include "lib/judge/diagnose.h"

#include "lib/judge/activity.h"
#include "lib/judge/graph/pattern.h"
#include "lib/judge/graph/stale_pollers.h"
#include "lib/judge/rules/findings.h"
#include "lib/judge/rules/outside.h"
#include "lib/judge/rules/unseen.h"
#include "lib/judge/rules/whereabouts.h"

namespace ncclwatch::judge {
namespace {

// Many ticks, so that a daemon which is itself held up still compares a job's last calls.
constexpr Duration kFreshCalls = std::chrono::seconds(5);

void report_suspension(const Inquiry& inquiry, Findings& findings) {
  std::vector<int> stopped;
  for (const Rank& rank : inquiry.job.ranks) {
    if (!is_stopped(rank)) continue;
    stopped.push_back(rank.rank);
  }
  if (inquiry.stalled.empty() || inquiry.now - inquiry.stalled.front()->since < inquiry.policy.stall_after)
    return;
  findings.verdicts.push_back({{.kind = Kind::waiting,
                                .severity = severity_of(Standing::idle),
                                .blame = blame::Nobody{std::move(stopped)},
                                .cause = cause::Suspended{},
                                .operation = inquiry.stalled.front()->first(),
                                .since = inquiry.stalled.front()->since}});
}

bool is_proof(const Verdict& verdict) {
  return verdict.proven && verdict.severity == Severity::critical;
}

Findings apply_rules(const Inquiry& inquiry) {
  Findings findings;
  // Comparing calls is the only costly rule, and an idle job has no new ones.
  if (!inquiry.stalled.empty() || inquiry.now - last_progress_of(inquiry.job) <= kFreshCalls)
    find_mismatch(inquiry, findings);
  // Nothing outranks its proof.
  if (std::ranges::any_of(findings.verdicts, is_proof)) return findings;
  if (is_suspended(inquiry.job)) {
    report_suspension(inquiry, findings);
    return findings;
  }
  find_nccl_error(inquiry, findings);
  find_departure(inquiry, findings);
  if (findings.verdicts.empty()) find_aborted_wait(inquiry, findings);
  find_deadlock(inquiry, findings);
  find_stuck_ranks(inquiry, findings);
  clear_waiting_gpus(inquiry, findings);
  find_stuck_transport(inquiry, findings);
  find_unseen(inquiry, findings);
  find_outside_waits(inquiry, findings);
  find_silence(inquiry, findings);
  return findings;
}

// One with proof; then a fault before a healthy wait; then the kind that is more often the cause.
std::optional<Finding> best_of(std::vector<Finding> verdicts) {
  // A rank seen at work explains a wait better than ranks that are out of sight.
  if (std::ranges::any_of(verdicts, is_at_work, &Verdict::kind)) {
    std::erase_if(verdicts, [](const Verdict& verdict) {
      return verdict.kind == Kind::unknown && verdict.culprits().empty();
    });
  }
  // A page that must not be acted on lends its severity to no other finding.
  const auto pages_only = [](const Verdict& verdict) {
    return verdict.severity == Severity::critical && !traits_of(verdict.kind).may_be_acted_on;
  };
  if (std::ranges::any_of(verdicts, pages_only))
    std::erase_if(verdicts, [](const Verdict& verdict) { return verdict.severity != Severity::critical; });
  drop_later_warnings(verdicts);
  const auto best = std::ranges::min_element(verdicts, {}, [](const Verdict& verdict) {
    return std::tuple(!is_proof(verdict), verdict.severity == Severity::info, priority_of(verdict.kind),
                      verdict.since);
  });
  if (best == verdicts.end()) return std::nullopt;
  best->severity = std::ranges::max_element(verdicts, {}, &Verdict::severity)->severity;
  return std::move(*best);
}

Verdict complete(const Inquiry& inquiry, Finding finding) {
  const NodeIds ends = std::move(finding.ends);
  const Moment moment = finding.moment;
  Verdict verdict = std::move(static_cast<Verdict&>(finding));
  verdict.waiting = parties_waiting_for(inquiry.index, inquiry.graph, ends);
  if (!verdict.waiting.empty()) {
    const Party& nearest = verdict.waiting.front();
    verdict.after_startup =
        has_pattern_before(*find_rank(inquiry.job.ranks, nearest.ranks.front()), nearest.operation.launch);
  }
  if (verdict.kind != Kind::straggler) verdict.waiting_outside = parties_outside(inquiry.job);
  verdict.age = inquiry.now - verdict.since;
  if (inquiry.expected != nullptr && !verdict.proven) verdict.expected = *inquiry.expected;
  verdict.notes = notes_on(inquiry.job, verdict);
  // A link that is shown broken needs no guess.
  if (!verdict.blames<blame::Network>()) {
    Explained explained = explain(inquiry.job, verdict);
    verdict.explanation = std::move(explained.explanation);
    verdict.blame = std::move(explained.blame);
  }
  add_whereabouts(inquiry.index, moment, verdict);
  return verdict;
}

bool may_be_stalled(const Rank& rank, Time limit) {
  return !has_finished_all(rank) && std::ranges::any_of(rank.operations, [limit](const Operation& each) {
    return each.entered_at <= limit && !each.completed_at;
  });
}

}  // namespace

std::optional<Verdict> diagnose(const Job& job, const Policy& policy, const History& history, Time now,
                                const Verdict* straggler) {
  return diagnose(job, policy, history, now, [straggler](const Inquiry& inquiry) {
    Findings findings = apply_rules(inquiry);
    if (straggler != nullptr) findings.verdicts.push_back({*straggler});
    return findings;
  });
}

std::optional<Verdict> diagnose(const Job& job, const Policy& policy, const History& history, Time now,
                                const Rules& rules) {
  if (job.ranks.empty()) return std::nullopt;
  const Policy own_policy = policy_for(job, policy);
  JobIndex index(job);
  look_past_stale_pollers(index, now);
  const std::vector<const Launch*> stalled = index.stalled(now, std::min(kConfirm, own_policy.stall_after));
  const WaitGraph graph = build_wait_graph(index, stalled, own_policy, now);
  const std::optional<DeclaredWait> declared = declared_wait_of(job, history, now);
  Inquiry inquiry{job,
                  own_policy,
                  history,
                  now,
                  index,
                  stalled,
                  graph,
                  std::ranges::any_of(job.ranks, lacks_rates),
                  declared ? &declared->expectation : nullptr};
  inquiry.leads_through_outside = leads_through_outside(inquiry);
  Findings findings = rules(inquiry);

  std::optional<Finding> best = best_of(std::move(findings.verdicts));
  if (!best) return std::nullopt;
  return complete(inquiry, std::move(*best));
}

std::optional<Time> evidence_wanted_since(const Job& job, const Policy& policy, Time now) {
  const Policy own_policy = policy_for(job, policy);
  const Duration stall = own_policy.stall_after * 2 / 5;
  const Duration silence = own_policy.page_after / 2;
  std::optional<Time> outside = outside_since(job);
  if (outside > now - stall) outside.reset();
  // A job that moves needs no index here.
  if (last_progress_of(job) > now - silence &&
      std::ranges::none_of(job.ranks, [&](const Rank& rank) { return may_be_stalled(rank, now - stall); })) {
    return outside;
  }
  const JobIndex index(job);
  const std::vector<const Launch*> stalled = index.stalled(now, stall);
  if (!stalled.empty()) return stalled.front()->since;
  return outside ? outside : silent_since(index, now, silence);
}

}  // namespace ncclwatch::judge
