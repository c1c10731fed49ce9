#pragma once

#include "daemon/main/reloader.h"

namespace ncclwatch::main {

// Watches the node until SIGTERM or SIGINT. Logs why if it cannot, and returns the exit code.
// It calls `load` at the start, which may throw, and again at each SIGHUP.
int run_daemon(const LoadSettings& load);

}  // namespace ncclwatch::main
