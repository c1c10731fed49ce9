#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "daemon/cluster/cluster.h"
#include "daemon/recovery.h"
#include "daemon/run_keys.h"
#include "daemon/sensors.h"
#include "lib/store/incident_limits.h"

namespace ncclwatch::daemon {

// One tick: from the sensors through each job's judge to the recorder. It reads no clock.
class Pipeline {
 public:
  // Null if the job has gone.
  using Captured = std::function<void(model::IncidentPtr)>;

  struct Tick {
    std::vector<store::Event> events;    // Those that are worth announcing.
    std::optional<std::string> failure;  // Why some job could not be judged.
  };

  // It keeps `overview` up to date, whose `started_at` must be set. `cluster` is null without etcd.
  Pipeline(const settings::Settings& settings, model::Overview& overview, Sensors& sensors,
           store::DumpStore& dumps, cluster::Cluster* cluster);

  // For a daemon that finds its etcd only later. While it `expects` one, jobs that end are kept for it.
  void use(cluster::Cluster* cluster) { cluster_ = cluster; }
  void expect_cluster(bool expects) { expects_cluster_ = expects; }

  using Stragglers = std::map<std::string, model::Verdict>;  // By job key.
  Tick tick(Time now, const Stragglers& stragglers = {});
  // After the last tick.
  void stop() { recovery_.save_clocks(true); }

  // Records the job in a later tick, once its ranks' evidence is in or overdue.
  void capture(const std::string& job_key, Captured done);

  const Recovery& recovery() const { return recovery_; }
  store::ResponseLog& response_log() { return recorder_; }

 private:
  struct Capture {
    std::string job_key;
    Time asked_at;
    Captured done;
  };

  void take_snapshot(Time now);
  void name_runs();
  void judge(model::Job& job, bool is_kept_for_cluster, const Stragglers& stragglers);
  void attach_evidence(model::Job& job);
  void finish_captures(const judge::Observation& seen, const std::optional<model::Verdict>& verdict);
  void drop_orphaned_captures();
  void announce(const store::Event& event);

  const settings::Settings& settings_;
  model::Overview& overview_;
  Sensors& sensors_;
  cluster::Cluster* cluster_;
  bool expects_cluster_ = false;
  Judges judges_;
  store::Recorder recorder_;
  Recovery recovery_;
  RunKeys run_keys_;
  store::IncidentLimits limits_;
  std::size_t collected_jobs_ = 0;  // In the snapshot; those after them are kept for the cluster.
  std::vector<Capture> captures_;
};

}  // namespace ncclwatch::daemon
