#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "proto/records.h"

// How this release's agent arranges the tables. Readers must go by the Header instead.
namespace ncclwatch::proto {

inline constexpr std::size_t kRanks = 16;
inline constexpr std::size_t kCommunicators = 2048 + 512;  // Living, and destroyed.
inline constexpr std::size_t kChannels = 32768;
inline constexpr std::size_t kOperations = 32768;
inline constexpr std::size_t kGraphSites = 65536;
inline constexpr std::size_t kStreams = 8192;
inline constexpr std::size_t kWaitingThreads = 256;
inline constexpr std::size_t kExclusions = 1024;
inline constexpr std::size_t kCallSites = 8192;
inline constexpr std::size_t kFrames = 32768;
inline constexpr std::size_t kTextWords = 32768;
inline constexpr std::size_t kWarnings = 8;

// A page costs nothing until it is touched. So most jobs keep to this much of those two tables.
inline constexpr std::size_t kFirstOperations = 8192;
inline constexpr std::size_t kFirstGraphSites = 8192;

// The part that is pinned and mapped into the GPUs; `replays` only as far as it is used.
struct alignas(4096) GpuWritten {
  std::array<StreamMarks, kStreams> streams;
  std::array<ReplayLog, kRanks> replay_logs;
  std::array<ReplayTimes, kRanks> replay_times;
  std::uint64_t self_test;
  alignas(64) ReplayMarks spare;  // For launches that have no site.
  std::array<ReplayMarks, kGraphSites> replays;
};

struct Segment {
  Header header;
  std::array<Rank, kRanks> ranks;
  std::array<Communicator, kCommunicators> communicators;
  std::array<Channel, kChannels> channels;
  std::array<Operation, kOperations> operations;
  std::array<GraphSite, kGraphSites> graph_sites;
  alignas(64) std::array<Waits, kWaitingThreads> waits;
  std::array<Exclusion, kExclusions> exclusions;
  std::array<Expectation, 1> expectation;
  std::array<CallSite, kCallSites> call_sites;
  std::array<Frame, kFrames> frames;
  std::array<TextWord, kTextWords> text;
  std::array<Warning, kWarnings> warnings;
  GpuWritten gpu;
};

static_assert(kGraphSites <= 1 << kReplaySiteBits && kStreams < kNoStreamMarks);

// For live fields.
template <typename Field>
void store(Field& field, std::type_identity_t<Field> value) {
  __atomic_store(&field, &value, __ATOMIC_RELEASE);
}

template <typename Field>
Field load(const Field& field) {
  Field value;
  __atomic_load(&field, &value, __ATOMIC_ACQUIRE);
  return value;
}

inline void report(Segment& segment, Gap gap) {
  __atomic_fetch_or(&segment.header.gaps, static_cast<std::uint64_t>(gap), __ATOMIC_RELEASE);
}

inline Table& table_of(Segment& segment, TableKind kind) {
  return segment.header.tables[static_cast<std::size_t>(kind)];
}

// Fills in the header of a zeroed segment.
inline void describe_tables(Segment& segment) {
  const auto describe = [&](TableKind kind, const auto& records, bool all_used) {
    const auto capacity = static_cast<std::uint32_t>(records.size());
    table_of(segment, kind) = {.offset = static_cast<std::uint32_t>(reinterpret_cast<const char*>(&records) -
                                                                    reinterpret_cast<const char*>(&segment)),
                               .stride = sizeof(records[0]),
                               .capacity = capacity,
                               .used = all_used ? capacity : 0};
  };
  describe(TableKind::ranks, segment.ranks, false);
  describe(TableKind::communicators, segment.communicators, false);
  describe(TableKind::channels, segment.channels, false);
  describe(TableKind::operations, segment.operations, false);
  table_of(segment, TableKind::operations).used = kFirstOperations;
  describe(TableKind::graph_sites, segment.graph_sites, false);
  describe(TableKind::stream_marks, segment.gpu.streams, true);
  describe(TableKind::replay_marks, segment.gpu.replays, true);
  describe(TableKind::replay_logs, segment.gpu.replay_logs, true);
  describe(TableKind::waits, segment.waits, false);
  describe(TableKind::exclusions, segment.exclusions, false);
  describe(TableKind::expectation, segment.expectation, true);
  describe(TableKind::call_sites, segment.call_sites, false);
  describe(TableKind::frames, segment.frames, false);
  describe(TableKind::text, segment.text, false);
  describe(TableKind::warnings, segment.warnings, false);
  describe(TableKind::replay_times, segment.gpu.replay_times, true);
}

}  // namespace ncclwatch::proto
