#pragma once

#include <span>
#include <vector>

#include "daemon/diagnose/common.h"

namespace ncclwatch::diagnose {

struct Call {
  const Rank* rank = nullptr;
  const Operation* operation = nullptr;
};

// The calls that NCCL pairs with each other: one position of a communicator's collectives, or a
// send and its receive.
using Round = std::span<const Call>;

// Those of a job's rounds of which the snapshot shows at least two calls. Graph replays are left
// out, since only their own captured operation gives them a position.
class Rounds {
 public:
  explicit Rounds(const Job& job);
  Rounds(const Rounds&) = delete;
  Rounds& operator=(const Rounds&) = delete;

  auto begin() const { return rounds_.begin(); }
  auto end() const { return rounds_.end(); }

 private:
  std::vector<Call> calls_;
  std::vector<Round> rounds_;
};

}  // namespace ncclwatch::diagnose
