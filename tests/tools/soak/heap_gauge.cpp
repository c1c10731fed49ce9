// Preloaded into the daemon, it counts the heap's blocks that are in use, and their bytes, in the file that
// HEAP_GAUGE names. The allocator's own figures would include the free blocks that each thread keeps at hand.
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstdlib>

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): they are glibc's names.
extern "C" {
void* __libc_malloc(std::size_t size);
void* __libc_calloc(std::size_t count, std::size_t size);
void* __libc_realloc(void* block, std::size_t size);
void* __libc_memalign(std::size_t alignment, std::size_t size);
void __libc_free(void* block);
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace {

struct Heap {
  std::atomic<std::int64_t> blocks;
  std::atomic<std::int64_t> bytes;
};

Heap unpublished;  // For libraries that start before this one, and for forked children.
Heap* heap = &unpublished;

void* counted(void* block, int change = 1) {
  if (block == nullptr) return nullptr;
  heap->blocks += change;
  heap->bytes += change * static_cast<std::int64_t>(malloc_usable_size(block));
  return block;
}

[[gnu::constructor]] void publish() {
  const char* path = std::getenv("HEAP_GAUGE");
  const int file = open(path != nullptr ? path : "", O_RDWR | O_CREAT, 0600);
  if (ftruncate(file, sizeof(Heap)) != 0) std::abort();
  heap = static_cast<Heap*>(mmap(nullptr, sizeof(Heap), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
  close(file);
  heap->blocks = unpublished.blocks.load();
  heap->bytes = unpublished.bytes.load();
  unsetenv("LD_PRELOAD");
  pthread_atfork(nullptr, nullptr, [] { heap = &unpublished; });
}

}  // namespace

extern "C" {

void* malloc(std::size_t size) noexcept {
  return counted(__libc_malloc(size));
}

void* calloc(std::size_t count, std::size_t size) noexcept {
  return counted(__libc_calloc(count, size));
}

void* realloc(void* block, std::size_t size) noexcept {
  return counted(__libc_realloc(counted(block, -1), size));
}

void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
  return counted(__libc_memalign(alignment, size));
}

int posix_memalign(void** block, std::size_t alignment, std::size_t size) noexcept {
  *block = aligned_alloc(alignment, size);
  return *block != nullptr ? 0 : ENOMEM;
}

void free(void* block) noexcept {
  __libc_free(counted(block, -1));
}
}
