#pragma once

#include "daemon/collect/stats.h"
#include "daemon/serve/exposition.h"
#include "lib/model/incident.h"
#include "lib/perf/summary.h"

// The series of one job. `slot` stands for the job in all of them.

namespace ncclwatch::serve {

// The job and its running ranks. `incident` is its open one, or null.
void add_job(Exposition& out, int slot, const model::Job& job, const model::Incident* incident,
             const collect::Stats& stats, const perf::Summary* summary);

void add_incident(Exposition& out, int slot, const model::Incident& incident, bool is_alerting);

}  // namespace ncclwatch::serve
