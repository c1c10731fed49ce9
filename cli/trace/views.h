#pragma once

#include "cli/commands.h"
#include "lib/model/incident.h"

namespace ncclwatch::cli {

// What the nodes of one job saw: one view for each node, of which only `job` and the NodeView count.
using Views = std::vector<model::Incident>;

// `subjects` are a running job, or incidents' ids and paths of dumps. It says on standard error what it left
// out. Throws std::runtime_error if it finds nothing.
Views find_views(const Query& query, const std::vector<std::string>& subjects);

}  // namespace ncclwatch::cli
