// One message between two ranks, moved a slot at a time without ever blocking.
#pragma once

#include "tests/sim/nccl/operation.h"

namespace ncclwatch::sim {

struct Transfer {
  Lane lane = Lane::collective;
  bool outgoing = false;
  int peer = 0;
  Label label;
  const char* source = nullptr;
  char* target = nullptr;

  // Set if the message is folded into what `previous` has left in the target. Folding in the order of the
  // ranks gives every rank the same rounding.
  const Transfer* previous = nullptr;
  const Operation* reduction = nullptr;

  std::size_t slots_moved = 0;
  std::uint64_t end_position = 0;  // in its channel

  // Moves as many slots as the channel allows, and says whether there were any.
  bool advance(const ncclComm& communicator);
  [[nodiscard]] bool moved() const;
  // A message that fits one slot does not wait for its receiver.
  [[nodiscard]] bool finished(const ncclComm& communicator) const;
};

}  // namespace ncclwatch::sim
