#include "daemon/serve/metrics.h"

#include <sys/resource.h>

#include <algorithm>
#include <set>

#include "daemon/serve/exposition.h"
#include "daemon/serve/fleet_metrics.h"
#include "daemon/serve/job_metrics.h"
#include "daemon/serve/on_call_metrics.h"
#include "lib/settings/settings.h"

namespace ncclwatch::serve {
namespace {

constexpr Metric kJobs{"jobs", "Jobs with a running rank on this node."};
constexpr Metric kRanks{"ranks", "Running ranks on this node."};
constexpr Metric kUnexported{"unexported_ranks", "Running ranks that have no series, as there are too many."};
constexpr Metric kOpen{"incidents_open", "Open incidents by their current verdict, held ones included."};
constexpr Metric kOpened{"incidents_total", "Incidents that this node led, by their first verdict."};

constexpr Metric kBuild{"build_info", "The release of the daemon."};
constexpr Metric kStarted{"start_timestamp_seconds", "When the daemon started."};
constexpr Metric kLastTick{"last_tick_timestamp_seconds", "When every job was last judged."};
constexpr Metric kTicks{"ticks_total", "Passes of the detector."};
constexpr Metric kFailedTicks{"tick_failures_total", "Passes that could not judge every job."};
constexpr Metric kTickTime{"tick_seconds_total", "Time spent in passes of the detector."};
constexpr Metric kDumpWrites{"dump_writes_total", "Attempts to store an incident."};
constexpr Metric kFailedDumpWrites{"dump_write_failures_total", "Attempts to store an incident that failed."};
constexpr Metric kAgents{"connected_agents", "Processes whose agent is connected."};
constexpr Metric kRefused{"refused_agents_total", "Agents that were turned away."};
constexpr Metric kLost{"lost_records_total", "Operations whose record was overwritten unread, or invalid."};
constexpr Metric kProbeRuns{"probe_runs_total", "Attempts to gather evidence."};
constexpr Metric kProbeFailures{"probe_failures_total",
                                "Attempts to gather evidence that failed or overran."};
constexpr Metric kProbeTime{"probe_seconds_total", "Time spent gathering evidence."};
constexpr Metric kProbesOverdue{"probes_overdue", "Probes that are past their deadline and still blocked."};
constexpr Metric kCpu{"cpu_seconds_total", "CPU time that the daemon has used."};
constexpr Metric kMemory{"peak_resident_memory_bytes", "The most memory that the daemon has held."};

constexpr Metric kKubernetes{"kubernetes_connected",
                             "1 if the API server, or the container runtime, answers."};

constexpr Metric kConnected{"cluster_connected", "1 if this node holds its lease in etcd."};
constexpr Metric kRounds{"cluster_rounds_total", "Times that this node asked a job's nodes for their state."};
constexpr Metric kRefusedMessages{"cluster_refused_messages_total", "Values in etcd that could not be read."};

std::size_t running_ranks(const model::Job& job) {
  return std::ranges::count_if(job.ranks, [](const model::Rank& rank) { return !rank.exited_at; });
}

// The users with the fewest ranks come first, so that none can crowd out another's series.
std::vector<const model::Job*> in_order_of_export(const model::Snapshot& snapshot) {
  std::vector<const model::Job*> jobs;
  std::map<unsigned, std::size_t> ranks_by_user;
  for (const model::Job& job : snapshot.jobs) {
    jobs.push_back(&job);
    ranks_by_user[job.info.uid] += running_ranks(job);
  }
  std::ranges::stable_sort(jobs, {}, [&](const model::Job* job) { return ranks_by_user[job->info.uid]; });
  return jobs;
}

void add_incident_counts(Exposition& out, const NodeState& state) {
  for (const model::Kind kind : all_values<model::Kind>()) {
    if (kind == model::Kind::none) continue;
    const auto opened = state.opened_incidents.find(kind);
    out.add(kOpened, {enum_label("kind", kind)}, opened == state.opened_incidents.end() ? 0 : opened->second);
    for (const model::Severity severity : all_values<model::Severity>()) {
      const auto open = std::ranges::count_if(state.open_incidents, [&](const auto& entry) {
        return entry.second->verdict.kind == kind && entry.second->verdict.severity == severity;
      });
      out.add(kOpen, {enum_label("kind", kind), enum_label("severity", severity)}, open);
    }
  }
}

void add_health(Exposition& out, const Health& health, const collect::Stats& stats) {
  out.add(kBuild, {{"version", std::string(settings::version())}}, 1);
  if (health.last_tick_at) out.add(kLastTick, {}, *health.last_tick_at);
  out.add(kTicks, {}, health.ticks);
  out.add(kFailedTicks, {}, health.failed_ticks);
  out.add(kTickTime, {}, health.time_in_ticks);
  out.add(kDumpWrites, {}, health.dump_writes);
  out.add(kFailedDumpWrites, {}, health.failed_dump_writes);
  out.add(kAgents, {}, stats.connected_agents);
  for (const auto& [reason, count] : stats.refused_connections) {
    out.add(kRefused, {enum_label("reason", reason)}, count);
  }
  out.add(kLost, {}, stats.lost_records);
  for (const evidence::ProbeHealth& probe : health.probes) {
    const Labels labels{{"probe", std::string(probe.probe)}};
    out.add(kProbeRuns, labels, probe.runs);
    out.add(kProbeFailures, labels, probe.failures);
    out.add(kProbeTime, labels, probe.time_spent);
    out.add(kProbesOverdue, labels, probe.overdue);
  }
}

void add_cluster(Exposition& out, const model::ClusterHealth& cluster) {
  out.add(kConnected, {}, cluster.connected ? 1 : 0);
  out.add(kRounds, {}, cluster.rounds);
  out.add(kRefusedMessages, {}, cluster.refused_messages);
}

void add_resource_use(Exposition& out) {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  out.add(kCpu, {},
          std::chrono::seconds(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
              std::chrono::microseconds(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec));
  out.add(kMemory, {}, usage.ru_maxrss * 1024);
}

}  // namespace

// A slot stays empty for one scrape, so that Prometheus does not run two jobs' counters together.
void Metrics::assign_slots(const model::Snapshot& snapshot) {
  std::set<int> taken;
  for (const auto& [key, slot] : slots_) taken.insert(slot);
  std::map<std::string, int> current;
  int candidate = 0;
  for (const model::Job& job : snapshot.jobs) {
    if (slots_.contains(job.info.key)) {
      current.insert(slots_.extract(job.info.key));
    } else {
      while (taken.contains(candidate)) ++candidate;
      current[job.info.key] = candidate++;
    }
  }
  slots_ = std::move(current);
}

std::string Metrics::scrape(const NodeState& state, const collect::Stats& stats) {
  assign_slots(state.snapshot);
  Exposition out(state.snapshot.wall_offset);
  std::size_t jobs = 0;
  std::size_t exported = 0;
  std::size_t unexported = 0;
  for (const model::Job* next : in_order_of_export(state.snapshot)) {
    const model::Job& job = *next;
    const int slot = slots_.at(job.info.key);
    const model::Incident* incident = state.open_incident(job.info.key).get();
    if (incident != nullptr)
      add_incident(out, slot, *incident, state.on_call.is_alerting(job, *incident, state.snapshot.taken_at));
    const std::size_t ranks = running_ranks(job);
    if (ranks == 0) continue;
    ++jobs;
    if (exported + ranks > kMaxExportedRanks) {
      unexported += ranks;
    } else {
      exported += ranks;
      add_job(out, slot, job, incident, stats, state.profiles.current(job.info.key));
    }
  }
  out.add(kJobs, {}, jobs);
  out.add(kRanks, {}, exported + unexported);
  out.add(kUnexported, {}, unexported);
  add_incident_counts(out, state);
  add_fleet(out, state);
  add_on_call(out, state);
  out.add(kStarted, {}, state.started_at);
  add_health(out, state.health, stats);
  for (const auto& [part, answers] : state.health.kubernetes)
    out.add(kKubernetes, {{"to", part}}, answers ? 1 : 0);
  if (state.cluster) add_cluster(out, *state.cluster);
  add_resource_use(out);
  return out.text();
}

}  // namespace ncclwatch::serve
