#pragma once

#include <boost/json/object.hpp>

#include "daemon/serve/profiles.h"

namespace ncclwatch::serve {

// What `ncclwatch perf --json` prints, of a profile that has a summary.
boost::json::object perf_reply(const Profiles::Profile& profile, const model::JobInfo& job,
                               Duration wall_offset);

}  // namespace ncclwatch::serve
