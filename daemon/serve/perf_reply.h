#pragma once

#include <boost/json/object.hpp>

#include "lib/perf/summary.h"

namespace ncclwatch::serve {

// What `ncclwatch perf --json` prints.
boost::json::object perf_reply(const perf::Summary& summary, const model::JobInfo& job, Duration wall_offset);

}  // namespace ncclwatch::serve
