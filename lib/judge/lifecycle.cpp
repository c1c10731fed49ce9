#include "lib/judge/lifecycle.h"

#include <algorithm>
#include <ranges>

#include "lib/judge/common.h"
#include "lib/judge/succession.h"
#include "lib/model/kept_evidence.h"

namespace ncclwatch::judge {
namespace {

// A new conclusion replaces an incident's once it has held this long. A job that recovers or is
// taken down passes through states that mean nothing.
constexpr Duration kSettle = std::chrono::milliseconds(300);

}  // namespace

void redraw(Ruling& ruling, const Observation& seen, const History& history, const Verdict& verdict) {
  ruling.verdict = verdict;
  ruling.severity = std::max(ruling.severity, verdict.severity);
  ruling.judged_at = seen.now;
  ruling.job = seen.job.info;
  ruling.history = history;
  ruling.absent = seen.job.absent;
  ruling.leader.clear();
  ruling.job_wide.reset();
}

std::optional<Ruling> Lifecycle::step(const Observation& seen, const Verdict& verdict) {
  const Job& job = seen.job;
  const std::vector<Rank> earlier_culprits =
      open_ && open_->job_wide ? open_->job_wide->culprits : std::vector<Rank>();
  note_conclusion(verdict, seen.now);
  const bool is_hidden = open_ && is_out_of_sight(*open_, job, verdict);
  const bool is_being_ended = open_ && may_be_acted_on(seen) && is_being_taken_down(*open_, job, seen.now);
  const bool is_coming_apart =
      is_being_ended || (open_ && verdict.kind == Kind::none && is_losing_ranks(*open_, job));
  if (is_hidden || is_coming_apart || (open_ && page_stands(*open_, job))) confirmed_at_ = seen.now;
  if (!is_hidden && verdict.kind != Kind::none) weigh(seen, verdict, is_being_ended);
  if (!open_) return std::nullopt;

  if (seen.hearing != nullptr) describe_nodes(seen, earlier_culprits);
  // A hidden culprit may outlive the ranks in sight.
  const bool is_over = is_hidden ? seen.hearing != nullptr && has_ended_everywhere(job) : has_ended(job);
  if (is_over || seen.now - confirmed_at_ >= lingering_of(open_->verdict.kind, seen.page_after()))
    return resolve(seen);
  return open_;
}

void Lifecycle::note_conclusion(const Verdict& verdict, Time now) {
  if (verdict.kind != latest_kind_) latest_kind_since_ = now;
  if (verdict.kind == latest_kind_ && verdict.culprits() == latest_culprits_) return;
  latest_kind_ = verdict.kind;
  latest_culprits_ = verdict.culprits();
  latest_since_ = now;
}

bool Lifecycle::has_settled(Time now) const {
  return now - latest_since_ >= kSettle;
}

// Of a job across nodes, any of them may be ending its ranks once it has paged.
bool Lifecycle::may_be_acted_on(const Observation& seen) const {
  return seen.is_acted_on || (open_->job_wide && open_->severity == Severity::critical && open_->alerted_at);
}

void Lifecycle::weigh(const Observation& seen, const Verdict& verdict, bool is_being_ended) {
  const Time now = seen.now;
  // Ranks are read one after another, so one odd snapshot must never raise an alarm.
  const bool is_graver = verdict.severity > (open_ ? open_->severity : Severity::info);
  const bool is_too_new = is_graver && !verdict.proven && now - latest_kind_since_ < kSettle;
  if (is_too_new || (open_ && verdict.kind == Kind::rank_gone && may_be_acted_on(seen))) return hold(now);

  if (open_ && ends_incident(verdict, *open_, seen.job)) {
    if (!has_settled(now) && verdict.severity == Severity::info) return;
    resolve(seen);
  }
  if (!open_) {
    open_ = {.id = ids_.next(seen), .opened_at = now};
    if (verdict.severity != Severity::info && !verdict.held) open_->alerted_at = now;
    severity_since_ = confirmed_at_ = now;
    return redraw(*open_, seen, clock_.history(), verdict);
  }

  const bool is_mismatch = open_->verdict.kind == Kind::mismatch;
  if (!is_mismatch || verdict.kind == Kind::mismatch) confirmed_at_ = now;
  review_excuse(verdict, is_being_ended);
  if (supersedes(verdict, *open_, severity_since_)) return adopt(seen, verdict);
  if (is_mismatch && verdict.kind == Kind::mismatch && now - verdict.since > seen.page_after()) {
    // The job outlived the first mismatch, which is still the cause, and hangs in a later one.
    Verdict first = open_->verdict;
    first.waiting = verdict.waiting;
    return adopt(seen, first);
  }
  escalate(seen, verdict);
}

void Lifecycle::review_excuse(const Verdict& verdict, bool is_being_ended) {
  // Losing sight of a culprit says nothing new about it.
  if (verdict.kind == Kind::unknown) return;
  const bool is_milder = open_->verdict.severity == Severity::critical &&
                         (verdict.severity != Severity::critical || is_at_work(verdict.kind));
  // A verdict also grows milder when another node kills those that waited: with none left, it is `silent`.
  open_->is_excused = is_milder && (!is_being_ended || open_->is_excused ||
                                    has_culprit_worked(*open_, verdict, clock_.history()));
}

void Lifecycle::adopt(const Observation& seen, const Verdict& verdict) {
  Ruling& ruling = *open_;
  const bool is_graver = verdict.severity > ruling.severity;
  const bool is_same =
      same_conclusion(verdict, ruling.verdict) && verdict.severity == ruling.verdict.severity;
  if (!is_graver && !is_same && !has_settled(seen.now)) return;
  if (is_graver) severity_since_ = seen.now;

  const bool is_held = verdict.held && seen.now - severity_since_ < seen.policy.page_hold;
  if (!ruling.alerted_at && verdict.severity != Severity::info && !is_held) ruling.alerted_at = seen.now;
  // A warning that a held page replaces must not let that page through early.
  if (is_graver && is_held) ruling.alerted_at.reset();
  const Time since = ruling.verdict.since;
  redraw(ruling, seen, clock_.history(), verdict);
  // A page goes on saying when the hang began, though its clocks pause.
  if (is_same && verdict.severity == Severity::critical && !verdict.proven && since < verdict.since) {
    ruling.verdict.since = since;
    ruling.verdict.age = seen.now - since;
  }
}

// The first conclusion stands, but the job is as stuck as the later verdict says.
void Lifecycle::escalate(const Observation& seen, const Verdict& verdict) {
  Ruling& ruling = *open_;
  const bool is_graver =
      verdict.severity > ruling.severity && seen.now - ruling.verdict.since >= seen.page_after();
  // The culprit's node has dropped out, so its own verdict will not come again to end the hold.
  const bool ends_hold = ruling.job_wide && ruling.verdict.held && !ruling.alerted_at &&
                         verdict.severity != Severity::info &&
                         seen.now - severity_since_ >= seen.policy.page_hold;
  if (!is_graver && !ends_hold) return;
  if (is_graver) {
    ruling.severity = ruling.verdict.severity = verdict.severity;
    ruling.is_excused = !traits_of(verdict.kind).may_be_acted_on;
  }
  ruling.alerted_at = ruling.alerted_at.value_or(seen.now);
  ruling.leader.clear();
}

void Lifecycle::describe_nodes(const Observation& seen, const std::vector<Rank>& earlier_culprits) {
  std::vector<Rank> culprits;
  for (const int culprit : open_->verdict.culprits() | std::views::take(kMaxNamedRanks)) {
    const Rank* rank = find_rank(seen.job.ranks, culprit);
    // Its node may have dropped out since.
    if (rank == nullptr) rank = find_rank(earlier_culprits, culprit);
    if (rank != nullptr) culprits.push_back(*rank);
  }
  keep_evidence(earlier_culprits, culprits);
  for (Rank& rank : culprits) rank = summary_of(std::move(rank));
  open_->leader = seen.hearing->leader;
  open_->absent = seen.job.absent;
  open_->job_wide = {seen.hearing->nodes, std::move(culprits)};
}

Ruling Lifecycle::resolve(const Observation& seen) {
  Ruling ruling = *std::exchange(open_, std::nullopt);
  if (has_recovered(ruling.verdict, seen.job)) clock_.note_recovery(ruling.verdict, confirmed_at_);
  ruling.state = IncidentState::resolved;
  ruling.resolved_at = seen.now;
  return ruling;
}

void Lifecycle::resume(Ruling ruling, Time now) {
  confirmed_at_ = now;
  severity_since_ = std::max(ruling.opened_at, ruling.verdict.since);
  latest_kind_ = ruling.verdict.kind;
  latest_culprits_ = ruling.verdict.culprits();
  latest_since_ = latest_kind_since_ = ruling.judged_at;
  open_ = std::move(ruling);
}

}  // namespace ncclwatch::judge
