#pragma once

#include "cli/trace/views.h"

namespace ncclwatch::cli {

// Shifts each view so that the collectives which it shares with earlier views end together, by the median.
// Gives how many those are for each view. One that shares none keeps its times.
std::vector<std::size_t> line_up(Views& views);

}  // namespace ncclwatch::cli
