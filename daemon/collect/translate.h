#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "lib/base/text.h"
#include "lib/model/snapshot.h"
#include "proto/records.h"

// Turns copies of an agent's records into the model's values. An invalid record gives nothing.
namespace ncclwatch::collect {

inline constexpr int kMaxWorldSize = 1 << 18;

// Turns an agent's times into ours. The result is never after the snapshot, nor too early for a dump.
struct AgentClock {
  Time now;
  Duration lead{};

  std::optional<Time> time_of(std::int64_t nanoseconds) const {
    if (nanoseconds <= 0) return std::nullopt;
    const Duration latest = now.time_since_epoch() + lead;
    return Time(std::clamp(Duration(nanoseconds), latest - std::chrono::years(10), latest) - lead);
  }
};

template <std::size_t kSize>
std::string text_of(const std::array<char, kSize>& field) {
  return valid_utf8({field.begin(), std::ranges::find(field, '\0')});
}

bool is_valid(const proto::Arguments& arguments, const model::Communicator& communicator);

// Fills in the type and the arguments, which must be valid.
void describe_operation(const proto::Arguments& arguments, model::Operation& operation);

std::optional<model::Channel> channel_of(const proto::Channel& channel);

// What users call a communicator that the job gave this name: "dp" for "mesh_dp:1". Empty if it says nothing.
std::string group_name_of(std::string_view given);

// Without positions and site.
std::optional<model::Communicator> communicator_of(const proto::Communicator& record,
                                                   const AgentClock& clock);

// Fills in the GPU, NCCL's version and path, and the tracking.
void describe_rank(const proto::Rank& record, model::Rank& rank);

std::vector<model::Gap> gaps_of(std::uint64_t bits, model::Tracking tracking);

// For Operation::gpu_time_us.
inline std::uint32_t microseconds_of(std::uint64_t nanoseconds) {
  return static_cast<std::uint32_t>(std::clamp<std::uint64_t>((nanoseconds + 500) / 1000, 1, UINT32_MAX));
}

}  // namespace ncclwatch::collect
