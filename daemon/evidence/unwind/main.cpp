// ncclwatch-unwind: samples native stacks for the daemon. It is a process of its own so that it can
// be killed at any moment, and so that the daemon never parses a job's libraries.

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <stdexcept>
#include <thread>

#include "daemon/evidence/unwind/unwinder.h"

namespace ncclwatch::evidence {
namespace {

// It ends this process, and so any pause, even if the daemon is gone.
constexpr unsigned kDeadlineSeconds = 9;
constexpr std::chrono::milliseconds kBetweenSamples(7);
// On a crowded node a thread is slow to reach its pause. Fewer samples are better than none.
constexpr std::chrono::seconds kLongestSampling(3);

std::vector<StackSample> take_samples(int pid, bool may_interrupt, std::map<int, int> wanted) {
  const Capturer capturer(pid, may_interrupt);
  Unwinder unwinder(pid);
  std::vector<StackSample> samples;
  const auto end = std::chrono::steady_clock::now() + kLongestSampling;
  while (true) {
    for (auto& [tid, left] : wanted) {
      try {
        samples.push_back(unwinder.unwind(capturer.capture(tid)));
        --left;
      } catch (const std::runtime_error& error) {
        samples.push_back({.tid = tid, .failure = error.what()});
        left = 0;
      }
    }
    std::erase_if(wanted, [](const auto& thread) { return thread.second <= 0; });
    if (wanted.empty() || std::chrono::steady_clock::now() > end) break;
    std::this_thread::sleep_for(kBetweenSamples);
  }
  unwinder.name_frames(samples);
  return samples;
}

void run(const std::vector<std::string_view>& arguments) {
  const std::invalid_argument usage("usage: ncclwatch-unwind read|interrupt PID TID:SAMPLES...");
  if (arguments.size() < 3 || (arguments[0] != "read" && arguments[0] != "interrupt")) throw usage;
  std::map<int, int> wanted;
  for (std::size_t i = 2; i < arguments.size(); ++i) {
    const auto parts = split(arguments[i], ":");
    if (parts.size() != 2) throw usage;
    wanted[to_number<int>(parts[0])] = to_number<int>(parts[1]);
  }
  alarm(kDeadlineSeconds);
  const auto samples = take_samples(to_number<int>(arguments[1]), arguments[0] == "interrupt", wanted);
  std::fputs(format_samples(samples).c_str(), stdout);
}

}  // namespace
}  // namespace ncclwatch::evidence

int main(int argc, char** argv) {
  try {
    ncclwatch::evidence::run({argv + 1, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
