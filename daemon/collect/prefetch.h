#pragma once

#include <cstddef>

namespace ncclwatch::collect {

// For a loop over thousands of records that no cache has kept since the last tick. The CPU's own prefetching
// stops at the end of each page. This never faults, whatever lies ahead.
template <typename Record>
[[gnu::always_inline]] inline void prefetch_beyond(const void* record) {
  constexpr std::size_t kAhead = 2048;
  constexpr std::size_t kCacheLine = 64;
#pragma GCC unroll 4
  for (std::size_t offset = 0; offset < sizeof(Record); offset += kCacheLine)
    __builtin_prefetch(static_cast<const char*>(record) + kAhead + offset);
}

}  // namespace ncclwatch::collect
