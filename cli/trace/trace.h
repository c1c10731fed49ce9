#pragma once

#include "cli/commands.h"

namespace ncclwatch::cli {

// In --help, and in each trace.
inline constexpr const char* kTraceExactness =
    R"(Calls on the host are dated up to a kernel tick (1 to 10 ms) early. Starts and ends on the GPU are
polled every 2 ms, and those of graph replays are read only every 100 ms. Only a slice with
exact_length has the GPU's own figure for its length: one launch in 32, and every graph replay.
Nodes are lined up by the ends of the collectives that they share, to about 2 ms. Compute kernels
are not seen, so a gap does not mean that the GPU was idle.)";

// Prints a Chrome trace. `subjects` are as for find_views.
int trace(const Query& query, const std::vector<std::string>& subjects);

}  // namespace ncclwatch::cli
