#include "tests/support/sim/nccl/faults.h"

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <sstream>
#include <string>
#include <thread>

namespace ncclwatch::sim {
namespace {

std::uint64_t number_in(const char* variable) {
  const char* setting = std::getenv(variable);
  return setting != nullptr ? std::strtoull(setting, nullptr, 10) : 0;
}

bool lacks_its_cure() {
  const char* cure = std::getenv("NCCLSIM_STALL_UNLESS");
  std::istringstream settings(cure != nullptr ? cure : "");
  for (std::string name, value; std::getline(settings, name, '=') && std::getline(settings, value, ',');) {
    const char* given = std::getenv(name.c_str());
    if (given == nullptr || given != value) return true;
  }
  return false;
}

}  // namespace

LaunchFault next_launch_fault() {
  static const std::uint64_t stall_at = number_in("NCCLSIM_STALL_AT");
  static const std::uint64_t error_at = number_in("NCCLSIM_ERROR_AT");
  static const std::uint64_t fault_at = number_in("NCCLSIM_FAULT_AT");
  static const bool is_broken = lacks_its_cure();
  static std::atomic<std::uint64_t> launches = 0;
  const std::uint64_t launch = ++launches;
  if (launch == fault_at) return LaunchFault::gpu_fault;
  if (launch == error_at) return LaunchFault::async_error;
  return launch == stall_at || is_broken ? LaunchFault::stall : LaunchFault::none;
}

void linger_if_slow(std::uint64_t bytes) {
  static const std::uint64_t slow = number_in("NCCLSIM_SLOW_BYTES");
  if (slow != 0 && bytes == slow) std::this_thread::sleep_for(std::chrono::milliseconds(50));
}

bool next_join_fails() {
  static const std::uint64_t error_at = number_in("NCCLSIM_INIT_ERROR_AT");
  static std::atomic<std::uint64_t> joins = 0;
  return ++joins == error_at;
}

}  // namespace ncclwatch::sim
