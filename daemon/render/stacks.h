#pragma once

#include <string>
#include <vector>

#include "daemon/model/snapshot.h"

namespace ncclwatch::render {

enum class StackOwner { main_thread, other_thread, child };

// A stack, and the ranks that have it.
struct StackGroup {
  std::vector<int> ranks;
  StackOwner owner = StackOwner::main_thread;
  const model::Stack* stack = nullptr;
};

// Identical stacks once; those of `first` ranks come first, and main threads before others.
std::vector<StackGroup> group_stacks(const std::vector<model::Rank>& ranks, const std::vector<int>& first);

// Whether it has Python code that is the user's, and not only a library's.
bool has_own_code(const model::Stack& stack);

// The innermost frame of the user's own code, or else the innermost of all.
std::string telling_frame(const model::Stack& stack);

}  // namespace ncclwatch::render
