#include "daemon/profiler.h"

#include <spdlog/spdlog.h>

#include <utility>

#include "daemon/cluster/survey/survey.h"
#include "daemon/serve/progress.h"
#include "lib/base/text.h"
#include "lib/perf/straggler.h"
#include "lib/perf/words.h"
#include "lib/report/announcement.h"

namespace ncclwatch::daemon {
namespace {

constexpr std::chrono::seconds kReviewPeriod{1};
constexpr std::chrono::seconds kStandstill{5};
constexpr int kStepsOfStandstill = 3;
// A run asks twice a second.
constexpr std::chrono::seconds kEndingKeptFor{15};
// A job with fewer has no steps to speak of.
constexpr std::uint64_t kFewestCalls = 20;

}  // namespace

void Profiler::tick(const model::Overview& overview, cluster::Cluster* cluster) {
  const auto has_gone = [&overview](const auto& entry) { return overview.find_job(entry.first) == nullptr; };
  std::erase_if(jobs_, has_gone);
  std::erase_if(stragglers_, has_gone);
  std::erase_if(profiles_.jobs, has_gone);
  std::erase_if(profiles_.endings, [&overview](const serve::Profiles::Ending& ending) {
    return overview.snapshot.taken_at - ending.at > kEndingKeptFor;
  });
  for (const model::Job& job : overview.snapshot.jobs) {
    const CpuMeter meter = sensors_.meter(job.info.uid);
    try {
      follow(job, overview, cluster != nullptr ? cluster->survey(job.info.key) : nullptr);
    } catch (const std::exception& error) {
      // Hangs must still be found.
      spdlog::debug("job {} cannot be timed: {}", printable(job.info.id), printable(error.what()));
    }
  }
}

void Profiler::follow(const model::Job& job, const model::Overview& overview, cluster::Survey* survey) {
  const Time now = overview.snapshot.taken_at;
  const std::string& key = job.info.key;
  State& state = jobs_[key];
  state.meter.follow(job);
  if (survey != nullptr) survey->tick(job, state.meter, now);
  const bool ends = has_ended(job) && !state.has_ended;
  state.has_ended = has_ended(job);
  if (const model::IncidentPtr open = overview.open_incident(key); open || !ends)
    state.is_in_trouble = open && report::is_alarming(*open);

  auto& [summary, standing_for] = profiles_.jobs[key];
  const bool is_surveyed = survey != nullptr && survey->is_held();
  const bool is_job_wide = is_surveyed && survey->summary();
  if (is_job_wide) summary = survey->summary();
  if (now < state.review_at && !ends) return;
  state.review_at = now + kReviewPeriod;
  if (!is_job_wide && std::exchange(state.reviewed_span, state.meter.span()) != state.meter.span()) {
    const perf::Timings timings = state.meter.timings(overview.snapshot.node);
    if (perf::SummaryPtr own = perf::summarize({&timings, 1}, job.info, now)) summary = std::move(own);
  }
  if (!is_surveyed && state.meter.is_due()) state.meter.turn();

  stragglers_.erase(key);
  if (!summary) return;
  const Duration still = now - state.meter.ended_at();
  standing_for = still > std::max<Duration>(kStandstill, kStepsOfStandstill * summary->step)
                     ? std::optional(still)
                     : std::nullopt;
  if (auto straggler = straggler_in(*summary, job, policy_, now)) stragglers_[key] = std::move(*straggler);
  // After a hang or a crash, that is what the log should end with.
  if (ends && !state.is_in_trouble) note_ending(job, *summary, now);
}

void Profiler::note_ending(const model::Job& job, const perf::Summary& summary, Time now) {
  const model::Rank* first = find_rank(job.ranks, 0);
  if (job.info.run_tag.empty() || first == nullptr || serve::total_position(*first).completed < kFewestCalls)
    return;
  const auto task = first->environment.find("NCCLWATCH_TASK");
  std::string text;
  for (const std::string& line : lines_of(summary, job.info)) text += "ncclwatch: " + printable(line) + "\n";
  profiles_.endings.push_back({job.info.uid, job.info.run_tag,
                               task != first->environment.end() ? task->second : "", std::move(text), now});
}

}  // namespace ncclwatch::daemon
