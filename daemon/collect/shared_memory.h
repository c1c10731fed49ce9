#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <span>

#include "lib/base/descriptor.h"
#include "proto/records.h"

namespace ncclwatch::collect {

inline constexpr const char* kMemoryRequirements =
    "its memory must be one memfd of at most 16 MiB, sealed against shrinking, with valid tables";

// An agent's memory, which may change at any moment and hold anything. It is only ever copied from.
class SharedMemory {
 public:
  // Returns nothing unless the descriptor is a sealed memfd with a valid header. It keeps `memfd` open while
  // it is mapped.
  static std::optional<SharedMemory> map(std::shared_ptr<Descriptor> memfd);

  // The same over memory that `owner` keeps alive.
  static std::optional<SharedMemory> over(std::span<const std::uint64_t> words,
                                          std::shared_ptr<const void> owner = {});

  // The fields before the tables.
  struct Counters {
    std::uint64_t written;
    std::uint64_t newest_ticket;  // Read after `written`.
    std::uint64_t dropped;
    std::int64_t polled_at;
    std::uint64_t gaps;
    std::uint64_t sweeps;
  };
  Counters counters() const;

  // Without the pages that nobody has touched.
  std::int64_t allocated_bytes() const;

  std::uint32_t capacity(proto::TableKind kind) const { return table(kind).capacity; }
  std::uint32_t used(proto::TableKind kind) const;

  template <typename Record>
  Record copy(proto::TableKind kind, std::size_t index) const {
    Record record{};
    copy_words(words_of(kind, index), record);
    return record;
  }

  // For a record that starts with a stamp. Returns a copy during which the stamp did not change, or zeroes if
  // it keeps changing.
  template <typename Record>
  Record copy_stamped(proto::TableKind kind, std::size_t index) const {
    Record record{};
    copy_stamped(kind, index, record);
    return record;
  }

  // The same, into a record that holds zeroes or an earlier copy from that table.
  template <typename Record>
  void copy_stamped(proto::TableKind kind, std::size_t index, Record& record) const {
    const std::span<const std::uint64_t> source = words_of(kind, index);
    for (int attempt = 0; attempt < 3 && !source.empty(); ++attempt) {
      const std::uint64_t before = load(source[0]);
      copy_words(source, record);
      if (load(source[0]) == before) return;
    }
    record = {};
  }

  // One word of a record, by its offset in bytes.
  std::uint64_t word(proto::TableKind kind, std::size_t index, std::size_t offset) const {
    const std::span<const std::uint64_t> source = words_of(kind, index);
    return offset / sizeof(std::uint64_t) < source.size() ? load(source[offset / sizeof(std::uint64_t)]) : 0;
  }

  // Only for prefetching.
  const void* address_of(proto::TableKind kind, std::size_t index) const {
    return words_of(kind, index).data();
  }

 private:
  static constexpr std::size_t kKnownTables = static_cast<std::size_t>(proto::TableKind::replay_times) + 1;

  static std::uint64_t load(const std::uint64_t& word) { return __atomic_load_n(&word, __ATOMIC_ACQUIRE); }

  // If the agent's record is shorter than ours, the rest of `record` is left as it is.
  template <typename Record>
  static void copy_words(std::span<const std::uint64_t> source, Record& record) {
#pragma GCC unroll 16
    for (std::size_t index = 0; index < sizeof record / sizeof(std::uint64_t); ++index) {
      if (index == source.size()) return;
      const std::uint64_t word = load(source[index]);
      std::memcpy(reinterpret_cast<char*>(&record) + index * sizeof word, &word, sizeof word);
    }
  }

  const proto::Table& table(proto::TableKind kind) const { return tables_[static_cast<std::size_t>(kind)]; }
  proto::Table live_table(std::size_t kind) const;

  std::span<const std::uint64_t> words_of(proto::TableKind kind, std::size_t index) const {
    const proto::Table& shape = table(kind);
    if (index >= shape.capacity) return {};
    return words_.subspan((shape.offset + index * shape.stride) / sizeof(std::uint64_t),
                          shape.stride / sizeof(std::uint64_t));
  }

  std::shared_ptr<const void> owner_;
  int descriptor_ = -1;
  std::span<const std::uint64_t> words_;
  // Copies that were validated. The agent could change its own.
  std::array<proto::Table, kKnownTables> tables_{};
};

}  // namespace ncclwatch::collect
