#pragma once

#include <array>

#include "lib/perf/summary.h"

// The job's own text is still raw in all of these.
namespace ncclwatch::perf {

// The conclusion and its cost; where it arises; and how a step is spent.
std::array<std::string, 3> lines_of(const Summary& summary, const model::JobInfo& job);

// Its name, or "8 ranks".
std::string name_group(const Row& row);
// "AllReduce", or "SendRecv".
std::string_view name_operation(const Row& row);

// To three digits: "41.2 ms".
std::string name_time(Duration time);

}  // namespace ncclwatch::perf
