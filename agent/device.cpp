#include "agent/device.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "agent/driver.h"
#include "agent/system.h"

namespace ncclwatch::agent {
namespace {

// After this time, we assume that the GPU is busy with the job's own work, and that the marker works.
constexpr Nanoseconds kSelfTestLimit = 250 * kMillisecond;

bool ok(CUresult result) {
  return result == CUDA_SUCCESS;
}

// Never creates one.
CUcontext primary_context(int index) {
  CUdevice device = 0;
  unsigned flags = 0;
  int active = 0;
  CUcontext context = nullptr;
  if (!ok(driver.get_device(&device, index)) || !ok(driver.primary_context_state(device, &flags, &active)) ||
      active == 0 || !ok(driver.retain_primary_context(&context, device))) {
    return nullptr;
  }
  driver.release_primary_context(device);
  return context;
}

// Whether the work on the stream produces `expected`. It waits only briefly, so as not to delay the job.
template <typename Check>
bool passes(CUstream stream, const Check& expected) {
  const Nanoseconds deadline = now() + kSelfTestLimit;
  CUresult state = driver.query_stream(stream);
  for (; state == CUDA_ERROR_NOT_READY; state = driver.query_stream(stream)) {
    if (now() > deadline) return true;
    sleep_for(50 * kMicrosecond);
  }
  return ok(state) && expected();
}

template <std::size_t kCapacity>
void fill(EventPool<kCapacity>& pool, unsigned flags, std::size_t count = kCapacity) {
  CUevent event = nullptr;
  while (pool.available < count && ok(driver.create_event(&event, flags))) pool.give_back(event);
}

// A stream write may wait until its hardware queue is idle. Where all streams share one, that could end all
// overlap, and hang a job that has a receive pending.
bool wants_writes(const Device& device) {
  const char* choice = getenv("NCCLWATCH_MARKERS");
  if (choice == nullptr || *choice == '\0') return !device.has_one_queue;
  if (strcmp(choice, "writes") == 0) return true;
  if (strcmp(choice, "events") != 0) {
    dprintf(STDERR_FILENO, "ncclwatch: NCCLWATCH_MARKERS must be events or writes. Using events.\n");
  }
  return false;
}

bool set_up_events(Device& device, CUstream stream, bool with_writes) {
  // Without stream writes, each launch needs two events.
  fill(device.events, CU_EVENT_DISABLE_TIMING, device.events.events.size() / (with_writes ? 2 : 1));
  // With one hardware queue, a timed event stops a collective from overlapping with compute.
  if (with_writes && !device.has_one_queue) fill(device.timed_events, CU_EVENT_DEFAULT);
  CUevent event = device.events.events[0];
  return event != nullptr && ok(driver.record_event(event, stream)) &&
         passes(stream, [&] { return ok(driver.query_event(event)); });
}

// Within the segment.
constexpr std::size_t offset_of_marks(std::size_t site) {
  return offsetof(proto::Segment, gpu) + offsetof(proto::GpuWritten, replays) +
         site * sizeof(proto::ReplayMarks);
}

// Pinned pages are resident, so most of the replay marks are left until a job needs them.
constexpr std::size_t kEndOfFirstPinned =
    (offset_of_marks(proto::kFirstGraphSites) / kPinnedBlock + 1) * kPinnedBlock;

// Gives the address on the device, or 0.
CUdeviceptr pin(void* memory, std::size_t bytes) {
  // Some GPUs can reach pageable memory, so a device address does not prove that the memory is pinned.
  constexpr unsigned kFlags = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;
  const CUresult registered = driver.register_host_memory(memory, bytes, kFlags);
  CUdeviceptr address = 0;
  const bool is_pinned = ok(registered) || registered == CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
  return is_pinned && ok(driver.device_pointer(&address, memory, 0)) ? address : 0;
}

bool map_marks(Device& device, proto::GpuWritten& marks) {
  device.marks = &marks;
  device.marks_on_device = pin(&marks, kEndOfFirstPinned - offsetof(proto::Segment, gpu));
  return device.marks_on_device != 0;
}

bool test_writes(const Device& device, CUstream stream) {
  const std::uint64_t& word = device.marks->self_test;
  const auto value = static_cast<std::uint64_t>(now());
  return ok(driver.write_value(stream, device.address_of(&word), value, 0)) &&
         passes(stream, [&] { return proto::load(word) == value; });
}

// Loading a kernel can wait for running ones, so it must not be left until a capture needs it.
bool set_up_counter(Device& device, CUstream stream) {
  CUmodule module = nullptr;
  const std::uint64_t& word = device.marks->self_test;
  return !variable_is("NCCLWATCH_GRAPHS", "0") && ok(driver.load_module(&module, kCounterKernel)) &&
         ok(driver.find_kernel(&device.counter, module, kCounterKernelName)) &&
         ok(driver.allocate(&device.counts, sizeof(DeviceCounts))) &&
         ok(driver.fill(device.counts, 0, sizeof(DeviceCounts), stream)) &&
         device.launch_counter(stream, {.count = device.counts + offsetof(DeviceCounts, self_test),
                                        .mark = device.address_of(&word)}) &&
         passes(stream, [&] { return proto::load(word) == 1; });
}

void set_up(Device& device, proto::GpuWritten& marks) {
  const ContextScope context(device.context);
  const RelaxedCaptureScope capture_mode;
  CUstream stream = nullptr;
  if (!capture_mode.relaxed() || !ok(driver.create_stream(&stream, CU_STREAM_NON_BLOCKING))) return;
  CUstreamCaptureStatus status{};
  const bool can_mark = ok(driver.is_capturing(stream, &status));
  const bool with_writes = wants_writes(device);
  device.events_work = can_mark && set_up_events(device, stream, with_writes);
  if (can_mark && map_marks(device, marks)) {
    device.writes_work = with_writes && test_writes(device, stream);
    if (!set_up_counter(device, stream)) device.counter = nullptr;
  }
  driver.destroy_stream(stream);
}

}  // namespace

CUdeviceptr Device::pin_site(std::size_t site) {
  const std::size_t offset = offset_of_marks(site);
  if (offset < kEndOfFirstPinned) return address_of(&marks->replays[site]);
  const std::size_t within = offset % kPinnedBlock;
  CUdeviceptr& known = blocks_on_device[offset / kPinnedBlock];
  CUdeviceptr block = proto::load(known);
  if (block == 0) {
    const RelaxedCaptureScope capture_mode;
    if (!capture_mode.relaxed()) return 0;
    block = pin(reinterpret_cast<char*>(&marks->replays[site]) - within,
                std::min(kPinnedBlock, sizeof(proto::Segment) - (offset - within)));
    if (block == 0) return 0;
    proto::store(known, block);
  }
  return block + within;
}

bool Device::context_lives() const {
  unsigned flags = 0;
  int active = 0;
  unsigned long long id = 0;
  if (!ok(driver.primary_context_state(handle, &flags, &active)) || active == 0) return false;
  return !ok(driver.context_id(context, &id)) || id == context_id;
}

bool Device::launch_counter(CUstream stream, CounterArguments arguments) const {
  std::array<void*, 8> pointers{&arguments.count, &arguments.mark, &arguments.log_count, &arguments.log,
                                &arguments.site,  &arguments.base, &arguments.start,     &arguments.times};
  return ok(driver.launch_kernel(counter, 1, 1, 1, 1, 1, 1, 0, stream, pointers.data(), nullptr));
}

int Devices::current_index() {
  CUdevice device = 0;
  return load_driver() && ok(driver.current_device(&device)) ? device : -1;
}

Device* Devices::prepare(int index) {
  CUcontext context = index >= 0 && load_driver() ? primary_context(index) : nullptr;
  if (context == nullptr) return nullptr;
  unsigned long long context_id = 0;
  driver.context_id(context, &context_id);
  for (std::size_t known = 0; known < count_; ++known) {
    if (devices_[known].context == context && devices_[known].context_id == context_id) {
      return &devices_[known];
    }
  }
  if (count_ == devices_.size()) return nullptr;

  Device& device = devices_[count_++];
  driver.get_device(&device.handle, index);
  device.context = context;
  device.context_id = context_id;
  device.has_one_queue = variable_is("CUDA_DEVICE_MAX_CONNECTIONS", "1");
  set_up(device, segment_.gpu);
  return &device;
}

void Devices::describe(int index, proto::Rank& rank) {
  CUdevice device = 0;
  CUuuid uuid{};
  if (rank.pci_bus_id[0] != '\0' || !ok(driver.get_device(&device, index))) return;
  if (ok(driver.device_uuid(&uuid, device))) memcpy(rank.uuid.data(), uuid.bytes, rank.uuid.size());
  driver.device_bus_id(rank.pci_bus_id.data(), rank.pci_bus_id.size() - 1, device);
}

}  // namespace ncclwatch::agent
