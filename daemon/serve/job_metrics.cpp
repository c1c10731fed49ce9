#include "daemon/serve/job_metrics.h"

#include <algorithm>
#include <map>
#include <set>

#include "daemon/serve/progress.h"
#include "lib/base/text.h"
#include "lib/perf/words.h"

namespace ncclwatch::serve {
namespace {

constexpr Metric kJobInfo{"job_info", "The job that holds a slot."};
constexpr Metric kWorldSize{"job_world_size", "Ranks of the job on all nodes."};

constexpr Metric kRankInfo{"rank_info", "The global rank, job and GPU of a local rank."};
constexpr Metric kLastProgress{"rank_last_progress_timestamp_seconds",
                               "When the rank last entered or completed an operation."};
constexpr Metric kIssued{
    "rank_issued_sequence",
    "Collectives issued on the rank's largest communicator; with none, all its operations."};
constexpr Metric kCompleted{"rank_completed_sequence",
                            "How many of those that rank_issued_sequence counts have completed."};
constexpr Metric kPending{"rank_pending_operations", "Operations that are issued and not finished."};
constexpr Metric kCulprit{"rank_culprit", "1 if a warning or critical incident blames the rank."};
constexpr Metric kTracking{"rank_tracking", "1 for the way in which the GPU's progress is followed."};
constexpr Metric kGaps{"rank_not_observed", "Things that the agent cannot see; ncclwatch status names them."};
constexpr Metric kObserved{"rank_observed_timestamp_seconds",
                           "When the state of the rank's GPU was last read."};

constexpr Metric kOperations{"operations_total", "Operations issued."};
constexpr Metric kBytes{"operation_bytes_total",
                        "Element count times element size of the operations issued."};
constexpr Metric kDuration{"operation_duration_seconds", "Time on the GPU, for a sample of the operations."};

constexpr Metric kWaiting{"rank_waiting_ratio",
                          "The share of its recent time in which the rank waited for others."};
constexpr Metric kGroupWaiting{"group_waiting_ratio",
                               "The share of the recent time in which a member waited for the last one."};
constexpr Metric kGroupTransfer{"group_transfer_ratio",
                                "The share of the recent time in which a member transferred."};
constexpr Metric kGroupBandwidth{"group_bus_bandwidth_bytes_per_second",
                                 "The bus bandwidth of the group's call that transfers longest."};

constexpr Metric kIncidentInfo{"incident_info", "An open incident with its current verdict."};
constexpr Metric kIncidentSince{"incident_last_progress_timestamp_seconds",
                                "When the job of an open incident last made progress."};

constexpr std::size_t kMaxSlurmJobLength = 128;
constexpr std::size_t kMaxGroups = 6;  // Of a job.

Labels labels_of(int slot) {
  return {{"job_slot", std::to_string(slot)}};
}

std::string slurm_job_of(const model::Rank& rank) {
  const auto found = rank.environment.find("SLURM_JOB_ID");
  return found == rank.environment.end() ? "" : found->second.substr(0, kMaxSlurmJobLength);
}

// The `culprits` of a healthy wait are only the ranks that are awaited.
bool is_blamed(const model::Rank& rank, const model::Incident* incident) {
  return incident != nullptr && incident->verdict.severity != model::Severity::info &&
         std::ranges::binary_search(incident->verdict.culprits(), rank.rank);
}

void add_progress(Exposition& out, const Labels& labels, const model::Rank& rank) {
  const model::Position position = main_position(rank);
  out.add(kLastProgress, labels, rank.last_progress_at);
  out.add(kIssued, labels, position.issued);
  if (sees_gpu(rank)) out.add(kCompleted, labels, position.completed);
  out.add(kPending, labels, pending_operations(rank));
}

void add_coverage(Exposition& out, const Labels& labels, const model::Rank& rank) {
  for (const model::Tracking level : all_values<model::Tracking>()) {
    out.add(kTracking, labels + Labels{enum_label("level", level)}, level == rank.tracking ? 1 : 0);
  }
  out.add(kGaps, labels, rank.gaps.size());
  out.add(kObserved, labels, rank.observed_at);
}

void add_totals(Exposition& out, const Labels& labels, const collect::RankStats& stats) {
  for (const auto& [type, totals] : stats.by_type) {
    const Labels with_type = labels + Labels{enum_label("operation", type)};
    out.add(kOperations, with_type, totals.operations);
    out.add(kBytes, with_type, totals.bytes);
    out.add(kDuration, with_type, totals.durations);
  }
}

// Rows come in the order of their time, so the groups that are left out matter least.
void add_groups(Exposition& out, const Labels& labels, const perf::Summary& summary) {
  std::map<std::string, std::vector<const perf::Row*>> groups;
  for (const perf::Row& row : summary.rows) {
    const std::string name = name_group(row);
    if (groups.size() < kMaxGroups || groups.contains(name)) groups[name].push_back(&row);
  }
  for (const auto& [name, rows] : groups) {
    // Some lines are run by only some of the members.
    const perf::Row& widest = *std::ranges::max(rows, {}, &perf::Row::ranks);
    const double members =
        std::max({1, widest.ranks, std::min(widest.group_size, static_cast<int>(summary.ranks.size()))});
    double waiting = 0;
    double transfer = 0;
    for (const perf::Row* row : rows) {
      waiting += share_of(summary, row->waiting) * row->ranks / members;
      transfer += share_of(summary, row->transfer) * row->ranks / members;
    }
    const Labels with_group = labels + Labels{{"group", name}};
    out.add(kGroupWaiting, with_group, std::min(waiting, 1.0));
    out.add(kGroupTransfer, with_group, std::min(transfer, 1.0));
    const std::uint64_t bandwidth = std::ranges::max(rows, {}, &perf::Row::transfer)->bus_bandwidth;
    if (bandwidth != 0) out.add(kGroupBandwidth, with_group, bandwidth);
  }
}

}  // namespace

void add_job(Exposition& out, int slot, const model::Job& job, const model::Incident* incident,
             const collect::Stats& stats, const perf::Summary* summary) {
  out.add(kJobInfo,
          labels_of(slot) + Labels{{"job_id", job.info.id},
                                   {"job_name", job.info.name},
                                   {"launcher", job.info.launcher},
                                   {"uid", std::to_string(job.info.uid)},
                                   {"user", job.info.owner.user},
                                   {"account", job.info.owner.account},
                                   {"partition", job.info.owner.partition},
                                   {"namespace", job.info.owner.kubernetes_namespace},
                                   {"workload", job.info.owner.workload}},
          1);
  out.add(kWorldSize, labels_of(slot), job.info.world_size);
  if (summary != nullptr) add_groups(out, labels_of(slot), *summary);

  std::set<std::int64_t> local_ranks;
  for (const model::Rank& rank : job.ranks) {
    // Jobs choose their local ranks, and a series that appeared twice would spoil the scrape.
    // Ranks that have exited keep their number, so that the others keep theirs.
    std::int64_t local_rank = rank.local_rank;
    while (!local_ranks.insert(local_rank).second) ++local_rank;
    if (rank.exited_at) continue;

    const Labels labels = labels_of(slot) + Labels{{"local_rank", std::to_string(local_rank)}};
    out.add(kRankInfo,
            labels + Labels{{"rank", std::to_string(rank.rank)},
                            {"job_id", job.info.id},
                            {"hpc_job", slurm_job_of(rank)},
                            {"gpu_uuid", rank.gpu.uuid},
                            {"nccl_version", rank.nccl_version},
                            {"pod", rank.pod ? rank.pod->name : ""}},
            1);
    out.add(kCulprit, labels, is_blamed(rank, incident) ? 1 : 0);
    add_progress(out, labels, rank);
    add_coverage(out, labels, rank);
    if (const perf::RankWait* wait = summary != nullptr ? find_wait(*summary, rank.rank) : nullptr)
      out.add(kWaiting, labels, wait->percent / 100.0);
    for (const collect::RankStats& own : stats.ranks) {
      if (own.rank == rank.rank && own.job_key == job.info.key) add_totals(out, labels, own);
    }
  }
}

void add_incident(Exposition& out, int slot, const model::Incident& incident, bool is_alerting) {
  const bool alerts_here = is_alerting && model::is_led_here(incident);
  const model::Verdict& verdict = incident.verdict;
  out.add(kIncidentInfo,
          labels_of(slot) + Labels{{"incident_id", incident.id},
                                   {"job_id", incident.job.id},
                                   enum_label("kind", verdict.kind),
                                   enum_label("severity", verdict.severity),
                                   {"alerting", alerts_here ? "true" : "false"},
                                   {"culprits", format_ranges(verdict.culprits())},
                                   verdict.operation ? enum_label("operation", verdict.operation->type)
                                                     : Label{"operation"}},
          1);
  out.add(kIncidentSince, labels_of(slot), verdict.since);
}

}  // namespace ncclwatch::serve
