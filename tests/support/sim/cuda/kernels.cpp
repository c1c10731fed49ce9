#include "tests/support/sim/cuda/kernels.h"

#include <atomic>
#include <chrono>
#include <thread>

#include "agent/counter_kernel.h"

namespace ncclwatch::sim {
namespace {

// The GPU kit's, whose one parameter is its length.
constexpr std::string_view kSpinKernelName = "spin_for_nanoseconds";

std::atomic_ref<std::uint64_t> word_at(CUdeviceptr address) {
  return std::atomic_ref(*reinterpret_cast<std::uint64_t*>(address));
}

void count(const agent::CounterArguments& arguments) {
  constexpr std::uint64_t kTimeMask = (std::uint64_t{1} << proto::kReplayTimeBits) - 1;
  const std::uint64_t now =
      std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
  if (arguments.times != 0) {
    const std::uint64_t start = word_at(arguments.start);
    auto& times = *reinterpret_cast<proto::ReplayTimes*>(arguments.times);
    std::atomic_ref(times.entries[(start >> proto::kReplayTimeBits) % proto::kReplayTimesLength]) =
        (start & ~kTimeMask) | ((now - start) & kTimeMask);
  }
  std::uint64_t before = word_at(arguments.count);
  while (before < arguments.base && !word_at(arguments.count).compare_exchange_weak(before, arguments.base)) {
  }
  const std::uint64_t replay = ++word_at(arguments.count);
  word_at(arguments.mark) = replay;
  if (arguments.log == 0) return;
  const std::uint64_t position = ++word_at(arguments.log_count);
  auto& log = *reinterpret_cast<proto::ReplayLog*>(arguments.log);
  std::atomic_ref(log.entries[position % proto::kReplayLogLength]) =
      replay << proto::kReplaySiteBits | arguments.site;
  std::atomic_ref(log.newest) = position;
  word_at(arguments.start) = position << proto::kReplayTimeBits | (now & kTimeMask);
}

}  // namespace

Task kernel_task(std::string_view name, std::span<void*> parameters) {
  const auto value = [parameters](std::size_t index) {
    return index >= parameters.size() ? 0 : *static_cast<const std::uint64_t*>(parameters[index]);
  };
  if (name == kSpinKernelName) {
    return [length = std::chrono::nanoseconds(value(0))] { std::this_thread::sleep_for(length); };
  }
  if (name != agent::kCounterKernelName) return {};
  return [arguments = agent::CounterArguments{value(0), value(1), value(2), value(3), value(4), value(5),
                                              value(6), value(7)}] { count(arguments); };
}

}  // namespace ncclwatch::sim
