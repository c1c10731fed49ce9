#pragma once

#include <cuda.h>

#include <cstdint>

#include "proto/records.h"

// A stream write's value is frozen into a graph, so replays are counted and timed by a kernel of one thread.
// The one before a launch has `log`, and the one after it has `times`:
//
//   if (times) { t = *start >> 48;  times->entries[t % 1024] = t << 48 | low 48 bits of (now - *start); }
//   *count = max(*count, base);  n = ++*count;  *mark = n;
//   if (log) { t = ++*log_count;  log->entries[t % kReplayLogLength] = n << 16 | site;  log->newest = t;
//              *start = t << 48 | low 48 bits of now; }
//
// The counts are in the GPU's memory, so that it never waits for a read across the bus. `base` lets a place
// be reused, even by another GPU, with no write to that memory from the host.
namespace ncclwatch::agent {

struct CounterArguments {
  CUdeviceptr count;
  CUdeviceptr mark;
  CUdeviceptr log_count;
  CUdeviceptr log;
  std::uint64_t site;
  std::uint64_t base;
  CUdeviceptr start;
  CUdeviceptr times;
};

inline constexpr const char* kCounterKernelName = "ncclwatch_count";

static_assert(proto::kReplayLogLength == 1023 && proto::kReplaySiteBits == 16);
static_assert(proto::kReplayTimesLength == 1024 && proto::kReplayTimeBits == 48);
inline constexpr const char* kCounterKernel = R"ptx(
.version 6.0
.target sm_50
.address_size 64

.visible .entry ncclwatch_count(.param .u64 count_at, .param .u64 mark_at, .param .u64 log_count_at,
                                .param .u64 log_at, .param .u64 site_index, .param .u64 base,
                                .param .u64 start_at, .param .u64 times_at) {
  .reg .pred untimed, unlogged;
  .reg .u64 address, n, t, log, site, offset, now, start, stamp, times;

  mov.u64 now, %globaltimer;
  ld.param.u64 start, [start_at];
  ld.param.u64 times, [times_at];
  setp.eq.u64 untimed, times, 0;
  @untimed bra COUNT;

  ld.volatile.u64 stamp, [start];
  shr.u64 t, stamp, 48;
  sub.u64 n, now, stamp;
  and.b64 n, n, 0xffffffffffff;
  shl.b64 stamp, t, 48;
  or.b64 n, n, stamp;
  and.b64 offset, t, 1023;
  mad.lo.u64 address, offset, 8, times;
  st.volatile.u64 [address], n;

COUNT:
  ld.param.u64 address, [count_at];
  ld.param.u64 n, [base];
  red.max.u64 [address], n;
  atom.add.u64 n, [address], 1;
  add.u64 n, n, 1;
  ld.param.u64 address, [mark_at];
  st.volatile.u64 [address], n;

  ld.param.u64 log, [log_at];
  setp.eq.u64 unlogged, log, 0;
  @unlogged ret;

  ld.param.u64 address, [log_count_at];
  atom.add.u64 t, [address], 1;
  add.u64 t, t, 1;
  ld.param.u64 site, [site_index];
  shl.b64 n, n, 16;
  or.b64 n, n, site;
  rem.u64 offset, t, 1023;
  mad.lo.u64 address, offset, 8, log;
  st.volatile.u64 [address+8], n;
  st.volatile.u64 [log], t;
  shl.b64 stamp, t, 48;
  and.b64 now, now, 0xffffffffffff;
  or.b64 stamp, stamp, now;
  st.volatile.u64 [start], stamp;
  ret;
}
)ptx";

}  // namespace ncclwatch::agent
