// The objects behind CUDA's opaque handles. Everything here needs the driver's lock.
#pragma once

#include <cuda.h>

#include <chrono>
#include <deque>
#include <memory>
#include <thread>
#include <unordered_set>
#include <vector>

#include "tests/sim/cuda/entry.h"
#include "tests/sim/cuda/queue.h"

namespace ncclwatch::sim {

// Makes a task at the moment that it joins a queue: once for a plain launch, and anew for every replay.
using Launch = std::function<Task()>;

using Nodes = std::vector<CUgraphNode>;
using Graph = std::deque<CUgraphNode_st>;

struct Capture;

}  // namespace ncclwatch::sim

// NOLINTBEGIN(readability-identifier-naming): cuda.h dictates these names.
struct CUctx_st {
  CUdevice device = 0;
  int references = 0;
  CUstream legacy_stream = nullptr;
  std::vector<CUstream> streams;  // all but the legacy one
};

struct CUstream_st {
  CUcontext context = nullptr;
  unsigned flags = 0;
  int priority = 0;
  unsigned long long id = 0;
  std::shared_ptr<ncclwatch::sim::Queue> queue;
  std::shared_ptr<ncclwatch::sim::Capture> capture;
  ncclwatch::sim::Nodes dependencies;  // of the next node that it captures
};

struct CUevent_st {
  CUcontext context = nullptr;
  bool timed = false;
  ncclwatch::sim::Point point;
  std::shared_ptr<std::chrono::steady_clock::time_point> time;
  std::shared_ptr<ncclwatch::sim::Capture> capture;  // set if it was last recorded in one
  ncclwatch::sim::Nodes dependencies;
};

struct CUgraphNode_st {
  std::size_t index = 0;
  std::size_t branch = 0;  // nodes captured on one stream share a branch; 0 is the origin's
  ncclwatch::sim::Nodes dependencies;
  ncclwatch::sim::Launch launch;
};

struct CUgraph_st {
  std::shared_ptr<ncclwatch::sim::Graph> nodes = std::make_shared<ncclwatch::sim::Graph>();
};
// NOLINTEND(readability-identifier-naming)

namespace ncclwatch::sim {

inline constexpr int kDeviceCount = 8;
inline constexpr std::size_t kDeviceMemoryBytes = std::size_t{16} << 30;

// The live objects of one type, so that a stale handle is an error and not a crash.
template <class Object>
class Handles {
 public:
  static Object* create(Object object) { return *live().insert(new Object(std::move(object))).first; }

  static Object& get(Object* handle) {
    require(live().contains(handle), CUDA_ERROR_INVALID_HANDLE);
    return *handle;
  }

  static void destroy(Object* handle) {
    require(live().erase(handle) == 1, CUDA_ERROR_INVALID_HANDLE);
    delete handle;
  }

 private:
  static std::unordered_set<Object*>& live() {
    static auto* const objects = new std::unordered_set<Object*>;  // workers outlive static destructors
    return *objects;
  }
};

// context.cpp
CUctx_st& current_context();
void require_device(CUdevice device);
void synchronize(const CUctx_st& context);

// stream.cpp
CUstream create_stream(CUctx_st& context, unsigned flags, int priority);
// Also resolves the legacy and the per-thread handle, in the current context.
CUstream_st& stream_of(CUstream handle);
// The stream's queue, once it is ordered after the streams that it implicitly waits for.
Queue& ordered_queue(CUstream_st& stream);
// Queues the work, or adds it to the stream's capture.
void submit(CUstream_st& stream, Launch launch);
void submit_task(CUstream_st& stream, Task task);

// memory.cpp
// Whether the GPU can address these bytes: device memory, or pinned or registered host memory.
bool device_can_address(CUdeviceptr address, std::size_t bytes);

}  // namespace ncclwatch::sim
