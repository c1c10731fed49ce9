#pragma once

#include "daemon/model/time.h"

namespace ncclwatch::evidence {

// A held-up job at one tick.
struct Stall {
  model::Time began;
  // When the job was last seen healthy, if that is later. What was measured before is not used.
  model::Time since;
  model::Time now;
  bool want_stacks = false;

  model::Duration age() const { return now - since; }
};

}  // namespace ncclwatch::evidence
