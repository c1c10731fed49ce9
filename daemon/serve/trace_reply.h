#pragma once

#include "daemon/cluster/rounds/gathering.h"
#include "lib/model/incident.h"

namespace ncclwatch::serve {

// The reply to `trace`. `own` is this node's view of the job. It takes long for a large job.
std::string trace_reply(const model::Incident& own, const std::map<std::string, cluster::Overheard>& reports);

}  // namespace ncclwatch::serve
