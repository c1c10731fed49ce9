#include "daemon/render/stacks.h"

#include <algorithm>
#include <array>
#include <map>
#include <tuple>

namespace ncclwatch::render {
namespace {

bool is_library_code(const std::string& frame) {
  constexpr std::array kMarks{"-packages/", "/lib/python3", "torch/", "<frozen "};
  return std::ranges::any_of(kMarks,
                             [&frame](const char* mark) { return frame.find(mark) != std::string::npos; });
}

}  // namespace

std::vector<StackGroup> group_stacks(const std::vector<model::Rank>& ranks, const std::vector<int>& first) {
  using Frames = std::vector<std::string>;
  std::map<std::tuple<StackOwner, Frames, Frames>, StackGroup> by_frames;
  for (const model::Rank& rank : ranks) {
    if (!rank.evidence) continue;
    for (const model::Stack& stack : rank.evidence->stacks) {
      if (stack.python.empty() && stack.native.empty()) continue;
      StackOwner owner = stack.tid == rank.pid ? StackOwner::main_thread : StackOwner::other_thread;
      if (stack.pid != rank.pid) owner = StackOwner::child;
      StackGroup& group = by_frames[{owner, stack.python, stack.native}];
      if (group.ranks.empty() || group.ranks.back() != rank.rank) group.ranks.push_back(rank.rank);
      group.owner = owner;
      group.stack = &stack;
    }
  }
  std::vector<StackGroup> groups;
  groups.reserve(by_frames.size());
  for (auto& [frames, group] : by_frames) groups.push_back(std::move(group));
  std::ranges::stable_partition(groups, [&first](const StackGroup& group) {
    return std::ranges::find_first_of(group.ranks, first) != group.ranks.end();
  });
  return groups;
}

bool has_own_code(const model::Stack& stack) {
  return !std::ranges::all_of(stack.python, is_library_code);
}

std::string telling_frame(const model::Stack& stack) {
  if (!stack.python.empty()) {
    const auto own = std::ranges::find_if_not(stack.python, is_library_code);
    return own != stack.python.end() ? *own : stack.python.front();
  }
  const auto above_libc = std::ranges::find_if(stack.native, [](const std::string& frame) {
    return frame.find("(libc.so") == std::string::npos && frame.find("(libstdc++") == std::string::npos;
  });
  return above_libc != stack.native.end() ? *above_libc : stack.native.front();
}

}  // namespace ncclwatch::render
