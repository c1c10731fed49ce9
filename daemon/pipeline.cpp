#include "daemon/pipeline.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

#include "daemon/logging.h"
#include "daemon/oncall/action_rules.h"
#include "lib/judge/diagnose.h"
#include "lib/model/selftest.h"
#include "lib/report/announcement.h"

namespace ncclwatch::daemon {
namespace {

using model::Severity;
using store::Change;

// After this long a capture goes ahead with the evidence that it has.
constexpr std::chrono::seconds kCaptureTimeout{5};

}  // namespace

Pipeline::Pipeline(const settings::Settings& settings, model::Overview& overview, Sensors& sensors,
                   store::DumpStore& dumps, cluster::Cluster* cluster)
    : settings_(settings),
      overview_(overview),
      sensors_(sensors),
      cluster_(cluster),
      recorder_(dumps, overview.open_incidents),
      recovery_(settings, overview, dumps, judges_, recorder_) {}

Pipeline::Tick Pipeline::tick(Time now, const Stragglers& stragglers) {
  take_snapshot(now);
  model::Snapshot& snapshot = overview_.snapshot;
  recovery_.begin_tick(snapshot);
  Tick tick;
  for (std::size_t index = 0; index < snapshot.jobs.size(); ++index) {
    model::Job& job = snapshot.jobs[index];
    try {
      judge(job, index >= collected_jobs_, stragglers);
    } catch (const std::exception& error) {
      // The other jobs stay watched.
      tick.failure = fmt::format("job {} cannot be judged: {}", job.info.id, error.what());
    }
  }
  if (cluster_ != nullptr) cluster_->end_tick(now);
  tick.events = recorder_.end_tick(snapshot);
  recovery_.save_clocks(false);
  judges_.forget_all_but(overview_);
  run_keys_.forget_all_but(snapshot);
  drop_orphaned_captures();
  limits_.count_open(overview_.open_incidents);

  std::erase_if(tick.events, [](const store::Event& event) { return event.change == Change::refreshed; });
  for (const store::Event& event : tick.events) announce(event);
  return tick;
}

// A job that has ended here is kept while its other nodes may be waiting for these ranks.
void Pipeline::take_snapshot(Time now) {
  std::vector<model::Job> earlier = std::exchange(overview_.snapshot.jobs, {});
  // The rest go first, so that the new snapshot can have their memory.
  std::erase_if(earlier, [this](const model::Job& job) {
    return !(expects_cluster_ && has_ended(job)) &&
           (cluster_ == nullptr || !cluster_->still_needs(job.info.key));
  });
  overview_.snapshot = sensors_.snapshot(now);
  std::vector<model::Job>& jobs = overview_.snapshot.jobs;
  collected_jobs_ = jobs.size();
  name_runs();
  for (model::Job& job : earlier) {
    if (overview_.find_job(job.info.key) == nullptr) jobs.push_back(std::move(job));
  }
}

void Pipeline::name_runs() {
  std::map<std::string, int> launched;
  for (const model::Job& job : overview_.snapshot.jobs) ++launched[job.info.shared_key];
  for (model::Job& job : overview_.snapshot.jobs) {
    const std::string& key = job.info.key;
    const bool has_twin =
        launched.at(job.info.shared_key) > 1 || (cluster_ != nullptr && cluster_->has_twin(key));
    // Twins may both hang before their ranks have met. A new key would page for an open incident again.
    run_keys_.rename(job, has_twin && !overview_.open_incident(key));
  }
}

void Pipeline::judge(model::Job& job, bool is_kept_for_cluster, const Stragglers& stragglers) {
  const model::Snapshot& snapshot = overview_.snapshot;
  const model::Policy& policy = settings_.policy;
  const CpuMeter meter = sensors_.meter(job.info.uid);
  attach_evidence(job);
  recovery_.add_dead_ranks(job);
  if (recovery_.is_undecided(job)) return;

  const model::IncidentPtr open = overview_.open_incident(job.info.key);
  const auto straggler = stragglers.find(job.info.key);
  const judge::Observation seen{.job = job,
                                .policy = policy,
                                .now = snapshot.taken_at,
                                .wall_offset = snapshot.wall_offset,
                                .is_acted_on = open && oncall::is_acted_on(*open),
                                .straggler = straggler != stragglers.end() ? &straggler->second : nullptr};
  judge::Judge& judge = judges_.of(job.info.key);
  std::optional<model::Verdict> verdict;
  if (!is_kept_for_cluster) verdict = judge.examine(seen);
  cluster::Guidance guidance;
  if (cluster_ != nullptr) {
    guidance = cluster_->observe({snapshot, job, policy, verdict, judge.open(), judge.history()},
                                 run_keys_.launcher_key_of(job));
  }

  const bool follows = guidance.is_job_wide && !recovery_.is_measuring(job);
  const bool is_limited = (verdict || is_open(guidance.ruling)) && limits_.is_used_up(job.info.uid, seen.now);
  if (is_limited || (!follows && recovery_.is_premature(job, verdict))) {
    judge.hold(seen.now);
  } else {
    const model::RulingPtr ruling =
        follows ? judge.follow(seen, verdict, guidance.ruling) : judge.rule(seen, verdict);
    const std::size_t earlier = recorder_.events().size();
    recorder_.record(snapshot, job, policy, ruling.get());
    limits_.charge(std::span(recorder_.events()).subspan(earlier), seen.now);
  }

  if (captures_.empty()) return;
  if (guidance.is_job_wide)
    verdict = is_open(guidance.ruling) ? std::optional(guidance.ruling->verdict) : std::nullopt;
  finish_captures(seen, verdict);
}

void Pipeline::attach_evidence(model::Job& job) {
  const Time now = overview_.snapshot.taken_at;
  std::optional<Time> since = judge::evidence_wanted_since(job, settings_.policy, now);
  // The culprit's node may see no wait of its own.
  if (cluster_ != nullptr && !since) since = cluster_->held_up_since(job.info.key);
  const model::IncidentPtr open = overview_.open_incident(job.info.key);
  bool want_stacks = open && open->verdict.severity != Severity::info;
  // Proof comes long before a job would count as held up.
  if (want_stacks) since = since.value_or(open->opened_at);
  if (const auto asked = std::ranges::find(captures_, job.info.key, &Capture::job_key);
      asked != captures_.end()) {
    since = since.value_or(asked->asked_at);
    want_stacks = true;
  }
  sensors_.attach_evidence(job, since, want_stacks, now);
}

void Pipeline::capture(const std::string& job_key, Captured done) {
  captures_.push_back({job_key, overview_.snapshot.taken_at, std::move(done)});
}

void Pipeline::finish_captures(const judge::Observation& seen, const std::optional<model::Verdict>& verdict) {
  const model::Job& job = seen.job;
  const bool is_measured = std::ranges::none_of(job.ranks, [this](const model::Rank& rank) {
    return settings_.unwind ? lacks_stacks(rank) : !rank.exited_at && !rank.evidence;
  });
  std::erase_if(captures_, [&](const Capture& capture) {
    if (capture.job_key != job.info.key) return false;
    if (!is_measured && seen.now - capture.asked_at <= kCaptureTimeout) return false;
    const model::Ruling ruling = judges_.of(job.info.key).capture(seen, verdict);
    capture.done(
        std::make_shared<model::Incident>(store::incident_of(ruling, overview_.snapshot, job, seen.policy)));
    return true;
  });
}

void Pipeline::drop_orphaned_captures() {
  std::erase_if(captures_, [this](const Capture& capture) {
    if (overview_.find_job(capture.job_key) != nullptr) return false;
    capture.done(nullptr);
    return true;
  });
}

void Pipeline::announce(const store::Event& event) {
  const model::Incident& incident = *event.incident;
  if (event.change == Change::opened && is_led_here(incident) && !is_selftest(incident.job))
    ++overview_.opened_incidents[incident.verdict.kind];
  // Errors are kept for the daemon's own failures.
  spdlog::log(report::is_alarming(incident) ? spdlog::level::warn : spdlog::level::info, "{}",
              report::announcement(incident));
  if (event.change == Change::opened || event.change == Change::resolved)
    log_as_json(incident, recorder_.folder_of(incident.id));
}

}  // namespace ncclwatch::daemon
