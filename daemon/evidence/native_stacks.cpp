#include "daemon/evidence/native_stacks.h"

#include <fmt/core.h>

#include <stdexcept>

#include "daemon/evidence/subprocess.h"

namespace ncclwatch::evidence {

NativeStacks read_native_stacks(const Options& options, Subject subject, const std::map<int, int>& samples,
                                bool may_interrupt) {
  constexpr std::chrono::seconds kDeadline(8);
  const auto unwinder = find_program(options.unwinder);
  if (!unwinder) throw std::runtime_error(options.unwinder + " is not installed");
  std::vector<std::string> arguments{may_interrupt ? "interrupt" : "read", std::to_string(subject.pid)};
  for (const auto& [tid, count] : samples) arguments.push_back(fmt::format("{}:{}", tid, count));

  require_open_to_its_user(options.procfs, subject);
  const std::string output = run_program(*unwinder, arguments, kDeadline);
  require_open_to_its_user(options.procfs, subject);

  NativeStacks stacks;
  std::map<int, std::vector<StackSample>> by_thread;
  for (StackSample& sample : parse_samples(output)) {
    if (sample.frames.empty()) {
      stacks.failures[sample.tid] = sample.failure;
    } else {
      by_thread[sample.tid].push_back(std::move(sample));
    }
  }
  for (const auto& [tid, taken] : by_thread) {
    stacks.threads[tid] = summarize(taken);
    stacks.failures.erase(tid);
  }
  return stacks;
}

}  // namespace ncclwatch::evidence
