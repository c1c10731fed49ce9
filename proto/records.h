#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "proto/operations.h"

// The memory that an agent shares with the daemon. This file is its specification.
//
// Shape. A Header at offset 0 locates tables of fixed-size records. The agent and its GPUs write; the
// daemon maps it read-only and trusts none of it. Memory starts as zeroes, and zero always means "not
// yet". Numbers have the host's byte order, and times are the agent's CLOCK_MONOTONIC in nanoseconds.
//
// Ordering. A field marked "live" changes after its record is published, by single release stores. The
// others are written before. A record whose place is reused starts with a stamp that is never reused:
// a reader copies the record word by word, reads the stamp again, and drops the copy if it differs.
//
// Growth. A job outlives upgrades of the daemon, so nothing here may move or change its meaning. Within
// one version a release may add a table, a field at the end of a record, an enumerator or a bit, and may
// change a capacity. Readers skip what they do not know, and read what is absent as zero.
namespace ncclwatch::proto {

enum class TableKind : std::uint8_t {
  ranks,
  communicators,
  channels,
  operations,
  graph_sites,
  stream_marks,
  replay_marks,
  replay_logs,
  waits,
  exclusions,
  expectation,
  call_sites,
  frames,
  text,
  warnings,
  replay_times,
};

struct Table {
  std::uint32_t offset;  // Of the first record; like `stride`, a multiple of 8.
  std::uint32_t stride;
  std::uint32_t capacity;
  std::uint32_t used;  // Live. Records from here on have never been written.
};

// Bits of Header::gaps: what this agent has met and could not follow.
enum class Gap : std::uint32_t {
  switched_off = 1 << 0,  // Nothing else in the memory is kept up to date.
  graphs_unmarked = 1 << 1,
  graph_sites_full = 1 << 2,
  launch_unmarked = 1 << 3,
  unknown_communicator = 1 << 4,
  launch_unlisted = 1 << 5,
  profiler_only = 1 << 6,
  communicators_full = 1 << 7,
  channels_full = 1 << 8,
  streams_full = 1 << 9,
  unknown_interpreter = 1 << 10,
  call_sites_full = 1 << 11,
};

struct Header {
  std::uint64_t newest_ticket;  // Live. It moves by whole launches, after they are written.
  std::uint64_t written;        // Live. Operations put in the ring; it moves after `newest_ticket`.
  std::uint64_t dropped;        // Live. Operations that finished without ever being in the ring.
  std::int64_t polled_at;       // Live. What the GPU had finished by then is marked so in the ring.
  std::uint64_t gaps;           // Live.
  std::uint64_t sweeps;         // Live. It rises before and after the sites of destroyed graphs are freed.
  std::array<std::uint64_t, 10> reserved;
  std::array<Table, 32> tables;  // By TableKind.
};

enum class Tracking : std::uint32_t { host_only, events, stream_writes };

struct Totals {
  std::uint64_t operations;
  std::uint64_t bytes;
};

// The process's use of one GPU. Published by Table::used; all of it is live.
struct Rank {
  std::int32_t device;  // As the process numbers it, or -1.
  Tracking tracking;
  std::int32_t nccl_version;  // As ncclGetVersion gives it; 0 if unknown.
  std::uint32_t reserved;
  std::int64_t entered_at;  // Of its newest operation.
  std::array<std::uint8_t, 16> uuid;
  std::array<char, 24> pci_bus_id;
  std::array<char, 256> nccl_path;
  std::array<Totals, kOpTypeRoom> totals;  // By OpType: what NCCL accepted, outside graphs.
};

// `unlisted`: a split's result, whose size is not known yet.
enum class CommState : std::uint8_t { unlisted, creating, ready, failed, leaving, aborted };

struct Communicator {
  std::uint32_t serial;  // The stamp, by which other records name it; 0 while the place is free.
  CommState state;       // Live, and written after the fields that go with it.
  std::uint8_t owner;    // Live. Index among the ranks.
  std::uint16_t
      given_up;      // Live. Not 0 once one of its calls found no channel, so that its counts are wrong.
  std::uint64_t id;  // Equal on all members. A hash, since NCCL's unique id is a secret.
  std::uint64_t nccl_hash;     // NCCL's commHash, or 0.
  std::int32_t size;           // Live.
  std::int32_t rank;           // Live.
  std::int32_t error;          // Live. The first fatal ncclResult_t.
  std::uint32_t family;        // Live. Equal for those that NCCL runs one at a time (splitShare); else 0.
  std::int64_t left_at;        // Live. Teardown was entered, or creation failed.
  std::int64_t progressed_at;  // Live. An operation last completed.
  std::array<std::int32_t, 10> threads;  // Live. The latest to launch on it.
  std::uint16_t call_site;               // Where it was created.
  std::uint16_t name_length;             // Live. It publishes `name`, which is written once.
  std::array<char, 92> name;             // Any bytes, cut to fit. PyTorch's is "DESCRIPTION:NAME".
};

// How far one sequence of operations has got. Collectives share one channel, and so do one-sided
// operations; sends and receives have one per peer, and host calls one per type.
struct Channel {
  std::uint32_t communicator;  // The stamp; 0 while the place is free.
  std::int32_t peer;           // With `type`, those of the channel's first operation.
  OpType type;
  std::array<std::uint8_t, 7> reserved;
  std::uint64_t issued;     // Live. It rises before NCCL is called, and falls back if NCCL refuses.
  std::uint64_t completed;  // Live. The highest position that was seen to complete.
  std::uint64_t replayed;   // Live. The replays of its graph sites that have been freed.
};

inline constexpr std::uint8_t kNone = 0xff;   // No data type, or no reduction.
inline constexpr std::uint8_t kOther = 0xfe;  // One whose number does not fit.

// What was asked of NCCL.
struct Arguments {
  std::uint64_t count;
  std::int32_t peer;  // The root or the other end, within the communicator; else -1.
  OpType type;
  std::uint8_t dtype;      // ncclDataType_t
  std::uint8_t reduction;  // ncclRedOp_t
  std::uint8_t reserved;
};

// Bits of Operation::flags.
inline constexpr std::uint8_t kFirstOfLaunch = 1 << 0;
inline constexpr std::uint8_t kUnobserved = 1 << 1;  // Only the host call can be seen.
inline constexpr std::uint8_t kWithdrawn = 1 << 2;   // NCCL refused it; its `seq` will be used again.
inline constexpr std::uint8_t kFinal = 1 << 3;       // The record will not change, and may be overwritten.

inline constexpr std::uint16_t kNoStreamMarks = 0xffff;

// The table is a ring: ticket t, from 1, is at t % capacity. The agent skips a ticket whose place holds
// a record that is not final. If too many are unfinished it holds the newest back, and adds them in
// order as the oldest finish. It writes the ticket first, and Header::newest_ticket publishes the rest.
// It also skips the places from Table::used on, which it raises when a large group needs them.
struct Operation {
  std::uint64_t ticket;  // The stamp.
  std::uint8_t flags;    // Live, and written after the times that go with it.
  std::uint8_t reserved;
  std::uint16_t stream_marks;  // Index of its StreamMarks.
  std::uint32_t communicator;
  std::uint64_t launch;  // Rises within the process; a group's operations share it.
  std::uint64_t seq;     // Position in its channel, from 1.
  std::uint64_t stream;  // Equal on one GPU exactly for the same stream; 0 for none.
  Arguments arguments;
  std::int32_t thread;
  std::uint32_t replays_before;  // The low bits of its rank's ReplayLog::newest at entry.
  std::int64_t entered_at;       // Like the next, up to one tick of the kernel's clock early.
  std::int64_t returned_at;      // Live.
  std::int64_t started_at;       // Live.
  std::int64_t completed_at;     // Live.
  std::int64_t duration_ns;      // Live. Time on the GPU, if the launch was sampled.
  std::uint16_t call_site;
  std::uint16_t site_launches;  // The low bits of its CallSite::launches, with this one.
  std::uint32_t torch_seq;      // PyTorch's SeqNum, or 0.
};

// Written by the GPU, for one communicator on one stream: the latest launch that the stream has reached
// and, if no event was at hand, passed. A launch is also complete once a later one has started.
struct StreamMarks {
  std::uint64_t started;
  std::uint64_t completed;
};

// An operation that was captured into a CUDA graph. The operations of one captured launch are adjacent,
// and its first site stands for it. Some time after its graph is destroyed, a sweep zeroes its place for
// reuse. So what was read holds only while Header::sweeps is even and stays the same.
struct GraphSite {
  // Live. On a launch's first site, its number of sites, which publishes them all. Else 0.
  std::uint32_t length;
  std::uint32_t communicator;
  std::uint32_t ordinal;  // Among its channel's captured operations, from 1.
  // Live. Like `length`, but only while NCCL has the call, which blocks if it has to connect.
  std::uint32_t in_call;
  Arguments arguments;
  std::uint64_t base;  // On a first site: the count in its ReplayMarks that stands for no replay yet.
  std::uint16_t call_site;
  std::array<std::uint16_t, 3> reserved;
};

// Written by the GPU, at the index of a launch's first GraphSite: how many replays got this far. The
// counts never fall, even when the place is reused.
struct ReplayMarks {
  std::uint64_t started;
  std::uint64_t completed;
};

inline constexpr std::size_t kReplayLogLength = 1023;
inline constexpr unsigned kReplaySiteBits = 16;

// Written by the GPU, at the index of its Rank: the order in which replays started. The nth, from 1, is
// at n % kReplayLogLength, as (ReplayMarks::started << kReplaySiteBits | site). It is only a hint, since
// entries may be late or overwritten.
struct ReplayLog {
  std::uint64_t newest;
  std::array<std::uint64_t, kReplayLogLength> entries;
};

inline constexpr std::size_t kReplayTimesLength = 1024;
inline constexpr unsigned kReplayTimeBits = 48;

// Written by the GPU, at the index of its Rank: how long replays took. For the nth of its ReplayLog, the
// place n % kReplayTimesLength gets (n << kReplayTimeBits | nanoseconds), just before the replay counts as
// completed.
struct ReplayTimes {
  std::array<std::uint64_t, kReplayTimesLength> entries;
};

// `copy` is one to the host.
enum class CudaCall : std::uint32_t { none, stream, device, event, copy };

inline constexpr std::int64_t kLongWaitNs = 200'000;

// One thread's waits in the CUDA runtime. Only that thread writes them, and all are live.
struct Waits {
  std::int32_t thread;  // The stamp; 0 while the place is free.
  CudaCall call;        // The one that it is in. Written after the next two.
  std::int64_t entered_at;
  std::uint64_t stream;  // As Operation::stream; 0 if there is none, or it is not known.
  std::uint64_t returned;
  std::uint64_t long_returned;  // Those that took over kLongWaitNs.
  std::int64_t long_ns;
  std::array<std::uint64_t, 2> reserved;  // So that no two threads share a cache line.
};

// A run of the parent's ranks that a shrink leaves out. The oldest places are reused, so the runs are whole
// only if they add up to the difference in size.
struct Exclusion {
  std::uint32_t communicator;  // The stamp: the new one.
  std::uint32_t parent;
  std::int32_t first;
  std::int32_t count;
};

// The process's latest ncclwatch_expect. The table has one place.
struct Expectation {
  std::uint64_t serial;  // The stamp; 0 while none is declared, and while the rest is written.
  std::int64_t declared_at;
  std::int64_t length_ns;
  std::array<char, 104> what;  // Any bytes, cut to fit.
};

// A text that NCCL wrote into the buffer behind ncclGetLastError. The table is a ring: the nth, from 1, is at
// (n - 1) % capacity.
struct Warning {
  std::uint64_t serial;  // The stamp; 0 while the rest is written.
  std::int64_t seen_at;
  std::array<char, 1008> text;  // Any bytes, cut to fit.
};

// The next three tables only grow, and each is published by Table::used. Records name call sites and frames
// by their index plus one, and text by the index of its first word plus one. So 0 means none.

// Bits of CallSite::flags.
inline constexpr std::uint8_t kOnAutogradThread = 1 << 0;

// Where one rank calls NCCL from. Several records may describe the same place.
struct CallSite {
  // Live. Those with an operation from here: eager ones, and the replays of graph sites that have been freed.
  std::uint64_t launches;
  std::uint32_t frame;   // The innermost of Python's. Without any, the next two give the native caller.
  std::uint32_t object;  // Text: the path of an ELF file.
  std::uint64_t offset;  // The return address, as that file's symbols count it.
  std::uint8_t owner;    // Index among the ranks.
  std::uint8_t flags;
  std::array<std::uint8_t, 6> reserved;
};

inline constexpr std::size_t kMaxDepth = 256;  // Of a deeper stack, only the innermost frames are kept.

// Stacks share their outer frames.
struct Frame {
  std::uint32_t caller;  // An earlier frame.
  std::uint32_t file;    // Text.
  std::uint32_t function;
  std::int32_t line;
};

// A text is a run of these, and ends at a zero byte. It is meant to be UTF-8.
using TextWord = std::array<char, 8>;
inline constexpr std::size_t kMaxTextBytes = 512;  // With the zero. A longer text loses its start.

static_assert(sizeof(CallSite) == 32 && offsetof(CallSite, owner) == 24 && sizeof(Frame) == 16);
static_assert(sizeof(Expectation) == 128 && sizeof(Warning) == 1024);
static_assert(sizeof(Table) == 16 && sizeof(Header) == 640 && offsetof(Header, gaps) == 32 &&
              offsetof(Header, tables) == 128);
static_assert(sizeof(Rank) == 1088 && offsetof(Rank, uuid) == 24 && offsetof(Rank, totals) == 320);
static_assert(sizeof(Communicator) == 192 && offsetof(Communicator, size) == 24 &&
              offsetof(Communicator, threads) == 56 && offsetof(Communicator, call_site) == 96);
static_assert(sizeof(Channel) == 40 && offsetof(Channel, issued) == 16);
static_assert(sizeof(Arguments) == 16 && offsetof(Arguments, type) == 12);
static_assert(sizeof(Operation) == 112 && offsetof(Operation, launch) == 16 &&
              offsetof(Operation, arguments) == 40 && offsetof(Operation, entered_at) == 64 &&
              offsetof(Operation, call_site) == 104);
static_assert(sizeof(GraphSite) == 48 && offsetof(GraphSite, arguments) == 16 &&
              offsetof(GraphSite, call_site) == 40);
static_assert(sizeof(StreamMarks) == 16 && sizeof(ReplayMarks) == 16 && sizeof(ReplayLog) == 8192);
static_assert(sizeof(Waits) == 64 && offsetof(Waits, returned) == 24 && sizeof(Exclusion) == 16);
static_assert(sizeof(ReplayTimes) == 8192);
static_assert(__atomic_always_lock_free(sizeof(std::uint64_t), nullptr));

}  // namespace ncclwatch::proto
