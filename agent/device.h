#pragma once

#include <cuda.h>

#include <array>
#include <atomic>
#include <cstddef>

#include "agent/counter_kernel.h"
#include "proto/segment.h"

namespace ncclwatch::agent {

// Events are made once and never destroyed, since either can wait for a lock in the driver.
template <std::size_t kCapacity>
struct EventPool {
  std::array<CUevent, kCapacity> events;
  std::size_t available;

  CUevent take() { return available > 0 ? events[--available] : nullptr; }
  void give_back(CUevent event) {
    if (event != nullptr) events[available++] = event;
  }
};

// The counter kernel's own memory on the GPU.
struct DeviceCounts {
  std::array<proto::ReplayMarks, proto::kGraphSites> replays;
  std::array<std::uint64_t, proto::kGraphSites> starts;
  proto::ReplayMarks spare;
  std::array<std::uint64_t, proto::kRanks> logs;
  std::uint64_t self_test;
};

// Further marks are pinned in blocks of the segment. No system has larger pages, so no two blocks share one.
inline constexpr std::size_t kPinnedBlock = 64 << 10;

// One GPU's primary context, and the markers that work in it.
struct Device {
  CUdevice handle;
  CUcontext context;
  unsigned long long context_id;  // It changes when the job resets the GPU.

  // Set by the self-test. A marker that fails later is turned off only for that track.
  bool writes_work;
  bool events_work;
  bool has_one_queue;  // All streams then share the hardware's one.
  std::atomic<bool> some_track_lacks_writes;
  proto::GpuWritten* marks;
  CUdeviceptr marks_on_device;
  std::array<CUdeviceptr, sizeof(proto::Segment) / kPinnedBlock + 1> blocks_on_device;  // 0 until pinned.
  CUfunction counter;  // Null if replays cannot be counted.
  CUdeviceptr counts;

  // Under the session's lock.
  EventPool<64> timed_events;
  EventPool<2048> events;

  proto::Tracking tracking() const {
    const bool needs_events = !writes_work || some_track_lacks_writes.load(std::memory_order_relaxed);
    if (needs_events && events_work) return proto::Tracking::events;
    return writes_work ? proto::Tracking::stream_writes : proto::Tracking::host_only;
  }

  // Where the GPU sees a field of `marks` that is pinned from the start.
  CUdeviceptr address_of(const void* field) const {
    return marks_on_device + (static_cast<const char*>(field) - reinterpret_cast<const char*>(marks));
  }

  // Where it sees the marks of a graph site, or 0 if they cannot be pinned. Its context must be current.
  CUdeviceptr pin_site(std::size_t site);

  // After a reset of the GPU, the events are dangling handles.
  bool context_lives() const;

  bool launch_counter(CUstream stream, CounterArguments arguments) const;
};

// The setup mutex must be held.
class Devices {
 public:
  explicit Devices(proto::Segment& segment) : segment_(segment) {}

  // The calling thread's GPU, or -1.
  static int current_index();

  // Sets up and tests the markers on first use. Null if the job has no context on that GPU.
  Device* prepare(int index);

  static void describe(int index, proto::Rank& rank);

 private:
  proto::Segment& segment_;
  std::size_t count_;
  union {  // So that it is not constructed, and its pages stay untouched until they are used.
    std::array<Device, 4 * proto::kRanks> devices_;
  };
};

}  // namespace ncclwatch::agent
