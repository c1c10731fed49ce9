#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>

#include "lib/base/time.h"
#include "lib/model/call_site.h"
#include "lib/model/names.h"
#include "proto/operations.h"

namespace ncclwatch::proto {

BOOST_DESCRIBE_ENUM(OpType, NCCLWATCH_OPERATIONS(NCCLWATCH_OPERATION_NAME) unknown)
BOOST_DESCRIBE_ENUM(Lane, collective, send, recv, one_sided, host_call, unknown)

}  // namespace ncclwatch::proto

namespace ncclwatch::model {

using proto::Lane;
using proto::lane_of;
using proto::OpType;

// The same on every member of a communicator, and never reused within a job.
enum class CommId : std::uint64_t {};

// clang-format off
BOOST_DEFINE_FIXED_ENUM_CLASS(DataType, std::uint8_t,
    none, i8, u8, i32, u32, i64, u64, f16, f32, f64, bf16, fp8e4m3, fp8e5m2, other)

BOOST_DEFINE_FIXED_ENUM_CLASS(Reduction, std::uint8_t, none, sum, prod, max, min, avg, custom)
// clang-format on

// What a rank asked of NCCL, and how far it got. Calls inside a group appear once the outermost
// ncclGroupEnd is entered. Zero-count collectives and calls that NCCL rejected do not appear,
// except for a failed creation.
struct Operation {
  OpType type = OpType::AllReduce;
  DataType dtype = DataType::none;
  Reduction reduction = Reduction::none;
  // False where only the host call can be seen, so that `started_at` and `completed_at` stay empty.
  bool gpu_observed = true;
  // The root, or the other end of a transfer, as a rank in the communicator; -1 where there is none.
  int peer = -1;
  // The calling thread's id, in the daemon's PID namespace; 0 for a graph replay.
  int thread = 0;
  // For a graph replay, which of the lane's captured operations this is, from 1. Else 0.
  std::uint32_t graph_site = 0;
  SiteId site = 0;  // Among its rank's `sites`. For a graph replay, where it was captured.
  // PyTorch's SeqNum, which counts in another way than `seq`. 0 where it cannot be read.
  std::uint32_t torch_seq = 0;
  bool is_barrier = false;  // The framework's barrier made it.
  // How long its launch took by the GPU's own clock, in microseconds. 0 unless that launch was timed.
  std::uint32_t gpu_time_us = 0;
  // Init, Shrink and Grow name the new communicator; Split names the parent.
  CommId comm{};
  // Position in its channel, from 1; so for a graph site, the number of the replay. The call that
  // captures it is listed until it returns, in place of the first replay.
  std::uint64_t seq = 0;
  std::uint64_t count = 0;
  // Grows with each launch of the rank. A group's operations share it, and finish together.
  std::uint64_t launch = 0;
  // Equal for one rank's operations exactly when they are known to be on the same stream; 0 where
  // there is none, or it is not known.
  std::uint64_t stream = 0;
  Time entered_at;
  std::optional<Time> returned_at;
  // When the stream was first seen to have reached it, and to have passed it.
  std::optional<Time> started_at;
  std::optional<Time> completed_at;
};
BOOST_DESCRIBE_STRUCT(Operation, (),
                      (type, seq, count, dtype, reduction, peer, comm, graph_site, launch, stream, thread,
                       gpu_observed, entered_at, returned_at, started_at, completed_at, site, torch_seq,
                       is_barrier, gpu_time_us))

// A sequence of operations that ranks match by position.
struct Channel {
  Lane lane = Lane::collective;
  // The peer for transfers. The OpType for host calls, since each type is counted separately.
  int key = 0;
  std::uint32_t graph_site = 0;

  auto operator<=>(const Channel&) const = default;
};
BOOST_DESCRIBE_STRUCT(Channel, (), (lane, key, graph_site))

Channel channel_of(const Operation& operation);

// `count` elements, in bytes; for AllGather and ReduceScatter that is one rank's share.
std::uint64_t bytes_of(const Operation& operation);

// Whether the operation is known to be unfinished.
bool is_pending(const Operation& operation);

std::string to_string(CommId id);

// For a sentence: "AllGather #18204 (25000000 x bf16)".
std::string describe(const Operation& operation);

}  // namespace ncclwatch::model
