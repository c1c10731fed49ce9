#pragma once

#include "lib/judge/graph/job_index.h"

// NCCL turns AlltoAll, Gather and Scatter into sends and receives, so one rank may call the collective where
// another spells it out. From then on their calls have different numbers.
namespace ncclwatch::judge {

// Whether the members of one communicator have done so.
bool has_mixed_forms(Members members);

}  // namespace ncclwatch::judge
