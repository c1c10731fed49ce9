#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

// The one table of operation types: ROW(name, lane, traits). A row's position is its number in the shared
// memory, and its name is its name in dumps, metrics and reports. So add rows at the end, and change none.
// clang-format off
#define NCCLWATCH_OPERATIONS(ROW)                                   \
  ROW(AllReduce,      collective, kNeedsAllMembers | kReduces)      \
  ROW(AllGather,      collective, kNeedsAllMembers)                 \
  ROW(ReduceScatter,  collective, kNeedsAllMembers | kReduces)      \
  ROW(Reduce,         collective, kHasRoot | kReduces)              \
  ROW(Broadcast,      collective, kHasRoot)                         \
  ROW(AlltoAll,       collective, kNeedsAllMembers | kOfTransfers)  \
  ROW(Gather,         collective, kHasRoot | kOfTransfers)          \
  ROW(Scatter,        collective, kHasRoot | kOfTransfers)          \
  ROW(Send,           send,       0)                                \
  ROW(Recv,           recv,       0)                                \
  ROW(PutSignal,      one_sided,  kNeedsNobody)                     \
  ROW(Signal,         one_sided,  kNeedsNobody)                     \
  ROW(WaitSignal,     one_sided,  0)                                \
  ROW(Init,           host_call,  kCreates)                         \
  ROW(Split,          host_call,  kCreates)                         \
  ROW(Shrink,         host_call,  kCreates)                         \
  ROW(Grow,           host_call,  kCreates)                         \
  ROW(Finalize,       host_call,  kDrains)                          \
  ROW(Destroy,        host_call,  kDrains | kFreesHandle)           \
  ROW(Abort,          host_call,  kAborts | kFreesHandle | kNeedsNobody) \
  ROW(Revoke,         host_call,  kAborts | kNeedsNobody)           \
  ROW(Suspend,        host_call,  0)                                \
  ROW(Resume,         host_call,  0)                                \
  ROW(WindowRegister, host_call,  0)                                \
  ROW(DevCommCreate,  host_call,  0)
// clang-format on

namespace ncclwatch::proto {

// Ranks match operations by their position in a lane. A host call blocks on other ranks, puts nothing on a
// stream, and is complete when it returns.
enum class Lane : std::uint8_t { collective, send, recv, one_sided, host_call, unknown };

enum OpTrait : std::uint16_t {
  kHasRoot = 1 << 0,
  kNeedsAllMembers = 1 << 1,  // It cannot finish on any member before all have issued it.
  kNeedsNobody = 1 << 2,      // It waits for no other rank.
  kCreates = 1 << 3,          // It makes a communicator.
  kDrains = 1 << 4,           // A teardown that lets queued work finish.
  kAborts = 1 << 5,           // A teardown after which queued work never finishes.
  kFreesHandle = 1 << 6,
  kOfTransfers = 1 << 7,  // NCCL turns it into sends and receives.
  kReduces = 1 << 8,
};

inline constexpr std::size_t kOpTypeRoom = 48;

// `unknown` is a later release's type, read from a dump or a message. Agents never write it.
#define NCCLWATCH_OPERATION_NAME(name, lane, traits) name,
enum class OpType : std::uint8_t { NCCLWATCH_OPERATIONS(NCCLWATCH_OPERATION_NAME) unknown = kOpTypeRoom };

struct OpRow {
  std::string_view name;
  Lane lane;
  unsigned traits;
};

#define NCCLWATCH_OPERATION_ROW(name, lane, traits) OpRow{#name, Lane::lane, traits},
inline constexpr std::array kOpTable{NCCLWATCH_OPERATIONS(NCCLWATCH_OPERATION_ROW)};

constexpr bool is_known(OpType type) {
  return static_cast<std::size_t>(type) < kOpTable.size();
}

constexpr Lane lane_of(OpType type) {
  return is_known(type) ? kOpTable[static_cast<std::size_t>(type)].lane : Lane::unknown;
}

// Whether it has any of these traits.
constexpr bool has_trait(OpType type, unsigned traits) {
  return is_known(type) && (kOpTable[static_cast<std::size_t>(type)].traits & traits) != 0;
}

// The agent asks this at each launch, so it tests a bit of a constant and does not read the table.
constexpr bool is_collective(OpType type) {
  constexpr std::uint64_t kCollectives = [] {
    std::uint64_t bits = 0;
    for (std::size_t row = 0; row < kOpTable.size(); ++row) {
      if (kOpTable[row].lane == Lane::collective) bits |= std::uint64_t{1} << row;
    }
    return bits;
  }();
  return ((kCollectives >> (static_cast<unsigned>(type) % 64)) & 1U) != 0;
}

constexpr bool is_transfer(Lane lane) {
  return lane == Lane::send || lane == Lane::recv;
}
constexpr bool is_transfer(OpType type) {
  return is_transfer(lane_of(type));
}
constexpr bool needs_all_members(OpType type) {
  return has_trait(type, kNeedsAllMembers);
}
constexpr bool is_made_of_transfers(OpType type) {
  return has_trait(type, kOfTransfers);
}
constexpr bool creates_communicator(OpType type) {
  return has_trait(type, kCreates);
}
constexpr bool is_teardown(OpType type) {
  return has_trait(type, kDrains | kAborts);
}

static_assert(kOpTable.size() <= kOpTypeRoom);
static_assert(static_cast<int>(OpType::Send) == 8 && static_cast<int>(OpType::Init) == 13 &&
              static_cast<int>(OpType::DevCommCreate) == 24);

}  // namespace ncclwatch::proto
