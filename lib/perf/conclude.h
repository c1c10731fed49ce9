#pragma once

#include "lib/perf/study.h"
#include "lib/perf/summary.h"

namespace ncclwatch::perf {

// The one that costs most, if that is a tenth of the time or more. `is_whole`: all the job's ranks are in it.
Conclusion conclude(const Study& study, bool is_whole);

}  // namespace ncclwatch::perf
