#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "daemon/evidence/health.h"
#include "daemon/oncall/state.h"
#include "daemon/serve/ledger.h"
#include "daemon/serve/profiles.h"
#include "lib/model/cluster_health.h"
#include "lib/model/overview.h"

namespace ncclwatch::serve {

// The watchdog's account of itself.
struct Health {
  std::optional<Time> last_tick_at;  // Of the last one that judged every job.
  std::uint64_t ticks = 0;
  std::uint64_t failed_ticks = 0;
  Duration time_in_ticks{};
  std::uint64_t dump_writes = 0;
  std::uint64_t failed_dump_writes = 0;
  std::uint64_t scrapes = 0;
  std::vector<evidence::ProbeHealth> probes;
  std::map<std::string, bool> kubernetes;  // Whether each of its parts answers.
};

// What the last tick left behind. Metrics and status are renderings of it.
struct NodeState : model::Overview {
  Health health;
  oncall::State on_call;
  std::optional<model::ClusterHealth> cluster;  // Empty without etcd.
  Ledger ledger;
  Profiles profiles;
};

}  // namespace ncclwatch::serve
