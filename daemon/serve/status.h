#pragma once

#include <boost/json/array.hpp>

#include "daemon/serve/control_server.h"
#include "daemon/serve/node_state.h"

namespace ncclwatch::serve {

// The running jobs that `caller` may see, as `ncclwatch status --json` prints them. Fields may be
// added, but never renamed or removed.
boost::json::array job_status(const NodeState& state, const Caller& caller);

// A timestamp, or null.
boost::json::value snoozed_until(const NodeState& state, const model::JobInfo& job);

// Null without etcd.
boost::json::value cluster_status(const NodeState& state);

}  // namespace ncclwatch::serve
