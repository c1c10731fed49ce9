#pragma once

#include <vector>

#include "lib/judge/graph/job_index.h"

namespace ncclwatch::judge {

struct Call {
  const Rank* rank = nullptr;
  const Operation* operation = nullptr;
};

// The calls that NCCL pairs with each other: one position of a communicator's collectives, or a
// send and its receive.
using Round = std::vector<Call>;

// Those in which the calls that the snapshot shows have different arguments. Graph replays are left out,
// since their numbers are not their positions: see replay_rounds.h.
std::vector<Round> differing_rounds(const JobIndex& index);

}  // namespace ncclwatch::judge
