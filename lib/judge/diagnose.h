#pragma once

#include <functional>
#include <optional>

#include "lib/model/snapshot.h"
#include "lib/model/verdict.h"

// The diagnosis of one moment. Judge adds what came before it.
namespace ncclwatch::judge {

// The one verdict that best explains the job at `now`, or nothing if it is healthy. A straggler is found
// elsewhere, from more than one moment.
std::optional<model::Verdict> diagnose(const model::Job& job, const model::Policy& policy,
                                       const model::History& history, Time now,
                                       const model::Verdict* straggler = nullptr);

struct Inquiry;
struct Findings;
using Rules = std::function<Findings(const Inquiry&)>;

// Likewise by another choice of the rules.
std::optional<model::Verdict> diagnose(const model::Job& job, const model::Policy& policy,
                                       const model::History& history, Time now, const Rules& rules);

// Since when the job has been held up, if that is long enough for its ranks' evidence to be
// needed. It says so early enough for rates to be ready at `stall_after`.
std::optional<Time> evidence_wanted_since(const model::Job& job, const model::Policy& policy, Time now);

}  // namespace ncclwatch::judge
