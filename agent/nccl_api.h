#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

// NCCL's types as far as calls need them. nccl.h would tie the agent to the functions of one release.
namespace ncclwatch::agent {

using Result = int;
inline constexpr Result kSuccess = 0;
inline constexpr Result kCudaError = 1;
inline constexpr Result kInvalidArgument = 4;
inline constexpr Result kInvalidUsage = 5;
inline constexpr Result kInProgress = 7;

inline constexpr int kNoColor = -1;
inline constexpr int kShrinkAborts = 1;

using Comm = struct OpaqueComm*;
using Stream = void*;

struct UniqueId {
  std::array<char, 128> bytes;
};

struct SignalWait {
  int count;
  int peer;
  int signal;
  int context;
};

constexpr bool is_accepted(Result result) {
  return result == kSuccess || result == kInProgress;
}

// NCCL refused the call, and the communicator is still good.
constexpr bool is_refusal(Result result) {
  return result == kInvalidArgument || result == kInvalidUsage;
}

enum class Function : std::uint8_t {
#define NCCLWATCH_WRAP(name, ...) name,
#include "agent/wrapped.inc"
  count
};

inline constexpr std::array kFunctionNames{
#define NCCLWATCH_WRAP(name, ...) #name,
#include "agent/wrapped.inc"
};

}  // namespace ncclwatch::agent
