#pragma once

#include <map>
#include <string>

#include "daemon/cluster/cluster.h"
#include "daemon/sensors.h"
#include "daemon/serve/profiles.h"
#include "lib/model/overview.h"
#include "lib/perf/meter.h"

namespace ncclwatch::daemon {

// Keeps each job's summary up to date. It runs after the hang pipeline, which takes only stragglers from it.
class Profiler {
 public:
  Profiler(const model::Policy& policy, Sensors& sensors, serve::Profiles& profiles)
      : policy_(policy), sensors_(sensors), profiles_(profiles) {}

  // `cluster` is null without etcd.
  void tick(const model::Overview& overview, cluster::Cluster* cluster);

  // By job key.
  const std::map<std::string, model::Verdict>& stragglers() const { return stragglers_; }

 private:
  struct State {
    perf::Meter meter;
    Time review_at;
    Duration reviewed_span{};
    bool is_in_trouble = false;
    bool has_ended = false;
  };

  void follow(const model::Job& job, const model::Overview& overview, cluster::Survey* survey);
  void note_ending(const model::Job& job, const perf::Summary& summary, Time now);

  const model::Policy& policy_;
  Sensors& sensors_;
  serve::Profiles& profiles_;
  std::map<std::string, State> jobs_;
  std::map<std::string, model::Verdict> stragglers_;
};

}  // namespace ncclwatch::daemon
