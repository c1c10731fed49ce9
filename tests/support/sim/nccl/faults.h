// Faults that a test asks for through the environment. Each that ends in _AT counts from 1, within its
// process.
#pragma once

#include <array>
#include <cstdint>

namespace ncclwatch::sim {

enum class LaunchFault : std::uint8_t {
  none,
  stall,        // NCCLSIM_STALL_AT, NCCLSIM_STALL_UNLESS: the kernel starts and never finishes
  async_error,  // NCCLSIM_ERROR_AT: the same, and ncclCommGetAsyncError yields ncclRemoteError
  gpu_fault,    // NCCLSIM_FAULT_AT: the same as a stall, and event queries fail from then on
};

// What ncclGetLastError returns. Only a bad root or peer is warned of.
inline std::array<char, 1024> last_warning;

// Counts a launch.
LaunchFault next_launch_fault();

// NCCLSIM_SLOW_BYTES: an operation of that size takes 50 ms longer, as over a slow link.
void linger_if_slow(std::uint64_t bytes);

// Counts an attempt to join a communicator; NCCLSIM_INIT_ERROR_AT picks the one that fails.
bool next_join_fails();

}  // namespace ncclwatch::sim
