#pragma once

#include <optional>

#include "daemon/model/snapshot.h"
#include "daemon/model/verdict.h"

// Pure: no clock, no I/O. The live daemon and `ncclwatch analyze` both judge through these.
namespace ncclwatch::diagnose {

// The one verdict that best explains the job at `now`, or nothing if it is healthy.
std::optional<model::Verdict> diagnose(const model::Job& job, const model::Policy& policy,
                                       const model::History& history, model::Time now);

// Since when the job has been held up, if that is long enough for its ranks' evidence to be
// needed. It says so early enough for rates to be ready at `stall_after`.
std::optional<model::Time> evidence_wanted_since(const model::Job& job, const model::Policy& policy,
                                                 model::Time now);

}  // namespace ncclwatch::diagnose
