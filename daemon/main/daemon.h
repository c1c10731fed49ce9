#pragma once

#include "daemon/settings/settings.h"

namespace ncclwatch::main {

// Watches the node until SIGTERM or SIGINT. Logs why if it cannot, and returns the exit code.
int run_daemon(settings::Settings settings);

}  // namespace ncclwatch::main
