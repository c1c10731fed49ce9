#include "lib/judge/dumps/reanalyze.h"

#include <utility>

#include "lib/judge/common.h"
#include "lib/judge/dumps/merge.h"
#include "lib/judge/judge.h"

namespace ncclwatch::judge {
namespace {

bool holds_all_that_was_seen(const Incident& incident) {
  std::size_t known = incident.ranks.size();
  for (const AbsentNode& node : incident.absent) known += node.ranks.size();
  return !incident.job_wide || std::cmp_greater_equal(known, incident.job.world_size);
}

std::optional<Analysis> analyze_merged(const std::vector<Incident>& dumps, const Episode& episode) {
  Analysis analysis{reanalyze(merge(dumps, episode))};
  Incident& incident = analysis.incident;
  Verdict& verdict = incident.verdict;
  const Incident& first = dumps[episode.front().dump];
  // A job may run on from a mismatch, whose calls are then in no dump.
  if (verdict.kind == Kind::none && first.job_wide && first.verdict.kind == Kind::mismatch)
    verdict = first.verdict;
  // The dumps then show too little of the stall that one of them reports.
  if (verdict.kind == Kind::none && first.verdict.kind != Kind::none) return std::nullopt;
  if (holds_all_that_was_seen(incident)) incident.job_wide.reset();
  incident.severity = std::max(incident.severity, verdict.severity);
  verdict.notes.insert(verdict.notes.begin(), note_on_merge(dumps, episode));

  for (const Witness& witness : episode) analysis.dumps.push_back(witness.dump);
  const Rank* culprit =
      verdict.culprits().empty() ? nullptr : find_rank(incident.ranks, verdict.culprits().front());
  std::ranges::stable_partition(analysis.dumps, [&](std::size_t dump) {
    return culprit != nullptr && dumps[dump].node == culprit->node;
  });
  return analysis;
}

}  // namespace

Incident reanalyze(Incident incident) {
  // A straggler is found from more operations than a dump holds.
  if (!holds_all_that_was_seen(incident) || incident.verdict.kind == Kind::straggler) return incident;
  Job job{incident.job, std::move(incident.ranks), incident.nodes, incident.absent};
  const Time now = incident.judged_at = incident.captured_at;
  IncidentIds ids;
  Judge judge(ids);
  judge.take_over(incident, now);
  incident.verdict = judge.examine({job, incident.policy, now}).value_or(healthy_verdict(now));
  incident.ranks = std::move(job.ranks);
  return incident;
}

std::vector<Analysis> reanalyze_together(std::vector<Incident> dumps) {
  std::vector<Analysis> analyses;
  for (const Episode& episode : find_episodes(dumps)) {
    if (auto merged = episode.size() > 1 ? analyze_merged(dumps, episode) : std::nullopt) {
      analyses.push_back(std::move(*merged));
      continue;
    }
    for (const Witness& witness : episode) {
      analyses.push_back({reanalyze(std::move(dumps[witness.dump])), {witness.dump}});
    }
  }
  std::ranges::sort(analyses, {}, [](const Analysis& each) { return std::ranges::min(each.dumps); });
  return analyses;
}

}  // namespace ncclwatch::judge
