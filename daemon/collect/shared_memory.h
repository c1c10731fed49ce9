#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "proto/records.h"

namespace ncclwatch::collect {

// An agent's memory, which may change at any moment and hold anything. It is only ever copied from.
class SharedMemory {
 public:
  // Nothing unless the descriptor is a sealed memfd with a sound header.
  static std::optional<SharedMemory> map(int descriptor);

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
  };
  Counters counters() const;

  std::uint32_t capacity(proto::TableKind kind) const { return table(kind).capacity; }
  std::uint32_t used(proto::TableKind kind) const;

  // Word by word from the front. What the table lacks reads as zero.
  template <typename Record>
  Record copy(proto::TableKind kind, std::size_t index) const {
    std::array<std::uint64_t, sizeof(Record) / sizeof(std::uint64_t)> copied{};
    const std::span<const std::uint64_t> source = words_of(kind, index);
    const std::size_t count = std::min(copied.size(), source.size());
    for (std::size_t word = 0; word < count; ++word) copied[word] = load(source[word]);
    return std::bit_cast<Record>(copied);
  }

  // For a record that starts with a stamp: a copy during which its first word stood still, or else zeroes.
  template <typename Record>
  Record copy_stamped(proto::TableKind kind, std::size_t index) const {
    for (int attempt = 0; attempt < 3; ++attempt) {
      const std::uint64_t before = word(kind, index, 0);
      const auto record = copy<Record>(kind, index);
      if (word(kind, index, 0) == before) return record;
    }
    return {};
  }

  // One word of a record, by its offset in bytes.
  std::uint64_t word(proto::TableKind kind, std::size_t index, std::size_t offset) const {
    const std::span<const std::uint64_t> source = words_of(kind, index);
    return offset / sizeof(std::uint64_t) < source.size() ? load(source[offset / sizeof(std::uint64_t)]) : 0;
  }

 private:
  static constexpr std::size_t kKnownTables = static_cast<std::size_t>(proto::TableKind::replay_logs) + 1;

  static std::uint64_t load(const std::uint64_t& word) { return __atomic_load_n(&word, __ATOMIC_ACQUIRE); }

  const proto::Table& table(proto::TableKind kind) const { return tables_[static_cast<std::size_t>(kind)]; }
  proto::Table live_table(std::size_t kind) const;

  std::span<const std::uint64_t> words_of(proto::TableKind kind, std::size_t index) const {
    const proto::Table& shape = table(kind);
    if (index >= shape.capacity) return {};
    return words_.subspan((shape.offset + index * shape.stride) / sizeof(std::uint64_t),
                          shape.stride / sizeof(std::uint64_t));
  }

  std::shared_ptr<const void> owner_;
  std::span<const std::uint64_t> words_;
  std::array<proto::Table, kKnownTables> tables_{};  // As they were checked.
};

}  // namespace ncclwatch::collect
