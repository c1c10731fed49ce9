#pragma once

#include "daemon/serve/exposition.h"
#include "daemon/serve/node_state.h"

namespace ncclwatch::serve {

// Alerts, snoozes, pushes and idle GPU time.
void add_on_call(Exposition& out, const NodeState& state);

}  // namespace ncclwatch::serve
