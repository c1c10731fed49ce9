#pragma once

#include <map>
#include <string>

#include "daemon/evidence/motion.h"
#include "daemon/evidence/options.h"
#include "daemon/evidence/subject.h"

namespace ncclwatch::evidence {

struct NativeStacks {
  std::map<int, Motion> threads;
  std::map<int, std::string> failures;  // Of the other threads.
};

// Runs the unwinder. `samples` says how many to take of each thread. Without `may_interrupt`, it
// only reads threads that already sleep. It blocks, and throws if the unwinder fails.
NativeStacks read_native_stacks(const Options& options, Subject subject, const std::map<int, int>& samples,
                                bool may_interrupt);

}  // namespace ncclwatch::evidence
