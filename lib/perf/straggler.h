#pragma once

#include "lib/model/verdict.h"
#include "lib/perf/summary.h"

namespace ncclwatch::perf {

// The late ranks of the summary that are on this node, for as long as the job goes on.
std::optional<model::Verdict> straggler_in(const Summary& summary, const model::Job& job,
                                           const model::Policy& policy, Time now);

}  // namespace ncclwatch::perf
