#include "daemon/collect/shared_memory.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <bit>

namespace ncclwatch::collect {
namespace {

constexpr std::size_t kWord = sizeof(std::uint64_t);
constexpr off_t kMaxBytes = 16 << 20;

// By TableKind. They bound the work of one snapshot.
constexpr std::array<std::uint32_t, 16> kMaxCapacities{64,   4096, 32768, 32768, 65536, 32768, 65536, 64,
                                                       1024, 4096, 64,    16384, 32768, 32768, 8,     64};

// Unlike a read through a mapping, this allocates no page that its owner has left untouched.
bool has_header(int memfd) {
  std::array<char, sizeof(proto::Header)> bytes{};
  return pread(memfd, bytes.data(), bytes.size(), 0) > 0 &&
         std::ranges::any_of(bytes, [](char byte) { return byte != 0; });
}

}  // namespace

std::optional<SharedMemory> SharedMemory::map(std::shared_ptr<Descriptor> memfd) {
  const int descriptor = memfd->get();
  // Check the seals first: only memory has them, and the other calls can block on a file. Reading a file that
  // has shrunk, or a huge page that cannot be allocated, would raise SIGBUS.
  const int seals = fcntl(descriptor, F_GET_SEALS);
  struct statfs file_system{};
  struct stat file{};
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstatfs(descriptor, &file_system) != 0 ||
      file_system.f_type != TMPFS_MAGIC || fstat(descriptor, &file) != 0 || file.st_size > kMaxBytes ||
      !has_header(descriptor)) {
    return std::nullopt;
  }
  const auto size = static_cast<std::size_t>(file.st_size);
  void* address = mmap(nullptr, size, PROT_READ, MAP_SHARED, descriptor, 0);
  if (address == MAP_FAILED) return std::nullopt;
  const auto unmap = [size, memfd = std::move(memfd)](void* mapped) { munmap(mapped, size); };
  auto memory =
      over({static_cast<const std::uint64_t*>(address), size / kWord}, std::shared_ptr<void>(address, unmap));
  if (memory) memory->descriptor_ = descriptor;
  return memory;
}

std::int64_t SharedMemory::allocated_bytes() const {
  struct stat file{};
  return fstat(descriptor_, &file) == 0 ? file.st_blocks * S_BLKSIZE : 0;
}

std::optional<SharedMemory> SharedMemory::over(std::span<const std::uint64_t> words,
                                               std::shared_ptr<const void> owner) {
  if (words.size_bytes() < sizeof(proto::Header)) return std::nullopt;
  SharedMemory memory;
  memory.owner_ = std::move(owner);
  memory.words_ = words;
  for (std::size_t kind = 0; kind < kKnownTables; ++kind) {
    const proto::Table table = memory.tables_[kind] = memory.live_table(kind);
    const std::uint64_t end = table.offset + std::uint64_t{table.stride} * table.capacity;
    if (table.offset % kWord != 0 || table.stride % kWord != 0 || table.capacity > kMaxCapacities[kind] ||
        end > words.size_bytes()) {
      return std::nullopt;
    }
  }
  if (memory.capacity(proto::TableKind::operations) == 0) return std::nullopt;
  return memory;
}

proto::Table SharedMemory::live_table(std::size_t kind) const {
  const std::size_t first = (offsetof(proto::Header, tables) + kind * sizeof(proto::Table)) / kWord;
  return std::bit_cast<proto::Table>(std::array{load(words_[first]), load(words_[first + 1])});
}

std::uint32_t SharedMemory::used(proto::TableKind kind) const {
  return std::min(live_table(static_cast<std::size_t>(kind)).used, capacity(kind));
}

SharedMemory::Counters SharedMemory::counters() const {
  const auto at = [this](std::size_t offset) { return load(words_[offset / kWord]); };
  return {.written = at(offsetof(proto::Header, written)),
          .newest_ticket = at(offsetof(proto::Header, newest_ticket)),
          .dropped = at(offsetof(proto::Header, dropped)),
          .polled_at = static_cast<std::int64_t>(at(offsetof(proto::Header, polled_at))),
          .gaps = at(offsetof(proto::Header, gaps)),
          .sweeps = at(offsetof(proto::Header, sweeps))};
}

}  // namespace ncclwatch::collect
