#pragma once

#include <string>
#include <vector>

#include "daemon/evidence/stack_sample.h"

namespace ncclwatch::evidence {

// A thread that uses the CPU is sampled this often in one run of the unwinder.
inline constexpr int kMotionSamples = 48;

struct Motion {
  bool moving = false;
  bool polling = false;
  bool waits_for_gpu = false;
  // Of a spinning thread, only the frames that all samples share, so that ranks compare equal.
  std::vector<std::string> stack;
};

// `samples` are one thread's, in order, and each has frames.
Motion summarize(const std::vector<StackSample>& samples);

}  // namespace ncclwatch::evidence
