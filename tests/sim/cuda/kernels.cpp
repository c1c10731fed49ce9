#include "tests/sim/cuda/kernels.h"

#include <atomic>

#include "agent/counter_kernel.h"

namespace ncclwatch::sim {
namespace {

std::atomic_ref<std::uint64_t> word_at(CUdeviceptr address) {
  return std::atomic_ref(*reinterpret_cast<std::uint64_t*>(address));
}

void count(const agent::CounterArguments& arguments) {
  const std::uint64_t replay = ++word_at(arguments.count);
  word_at(arguments.mark) = replay;
  if (arguments.log == 0) return;
  const std::uint64_t position = ++word_at(arguments.log_count);
  auto& log = *reinterpret_cast<proto::ReplayLog*>(arguments.log);
  std::atomic_ref(log.entries[position % proto::kReplayLogLength]) =
      replay << proto::kReplaySiteBits | arguments.site;
  std::atomic_ref(log.newest) = position;
}

}  // namespace

Task kernel_task(std::string_view name, void** parameters) {
  if (name != agent::kCounterKernelName) return {};
  const auto value = [parameters](int index) {
    return *static_cast<const std::uint64_t*>(parameters[index]);
  };
  return [arguments = agent::CounterArguments{value(0), value(1), value(2), value(3), value(4)}] {
    count(arguments);
  };
}

}  // namespace ncclwatch::sim
