// Events, inside and outside a capture.
#include "tests/sim/cuda/capture.h"
#include "tests/sim/cuda/model.h"

namespace ncclwatch::sim {
namespace {

using Clock = std::chrono::steady_clock;
using Events = Handles<CUevent_st>;

const CUevent_st& event_for_host(CUevent handle) {
  const CUevent_st& event = Events::get(handle);
  if (event.capture) invalidate(*event.capture, CUDA_ERROR_CAPTURED_EVENT);
  refuse_if_unsafe_for_capture();
  return event;
}

void record(CUevent_st& event, CUstream_st& stream) {
  require(event.context == stream.context, CUDA_ERROR_INVALID_HANDLE);
  if (stream.capture) {
    require(stream.capture->valid, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  } else {
    Queue& queue = ordered_queue(stream);
    if (event.timed) {
      event.time = std::make_shared<Clock::time_point>();
      queue.push([time = event.time] { *time = Clock::now(); });
    }
    event.point = queue.tail();
  }
  event.capture = stream.capture;
  event.dependencies = stream.dependencies;
}

}  // namespace

extern "C" {

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  return driver_call(__func__, [&] {
    *event = Events::create({.context = &current_context(), .timed = (flags & CU_EVENT_DISABLE_TIMING) == 0});
  });
}

CUresult cuEventDestroy(CUevent event) {
  return driver_call(__func__, [&] { Events::destroy(event); });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return driver_call(__func__, [&] { record(Events::get(event), stream_of(stream)); });
}

CUresult cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags) {
  return driver_call(__func__, [&] {
    require(flags == CU_EVENT_RECORD_DEFAULT, CUDA_ERROR_NOT_SUPPORTED);
    record(Events::get(event), stream_of(stream));
  });
}

CUresult cuEventQuery(CUevent event) {
  if (gpu_has_faulted()) return CUDA_ERROR_ILLEGAL_ADDRESS;
  return driver_call(
      __func__, [&] { return event_for_host(event).point.reached() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY; });
}

CUresult cuEventSynchronize(CUevent event) {
  return driver_call(__func__, [&] { synchronize(event_for_host(event).point); });
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent first, CUevent last) {
  return driver_call(__func__, [&] {
    const CUevent_st& start = event_for_host(first);
    const CUevent_st& end = event_for_host(last);
    require(start.time && end.time, CUDA_ERROR_INVALID_HANDLE);
    if (!start.point.reached() || !end.point.reached()) return CUDA_ERROR_NOT_READY;
    *milliseconds = std::chrono::duration<float, std::milli>(*end.time - *start.time).count();
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamWaitEvent(CUstream stream_handle, CUevent event_handle, unsigned flags) {
  return driver_call(__func__, [&] {
    require(flags == CU_EVENT_WAIT_DEFAULT, CUDA_ERROR_NOT_SUPPORTED);
    CUstream_st& stream = stream_of(stream_handle);
    const CUevent_st& event = Events::get(event_handle);
    if (event.capture) {
      join_capture(stream, event);
    } else if (!stream.capture) {
      ordered_queue(stream).push_wait(event.point);
    } else if (event.point.queue) {
      invalidate(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    }
  });
}

}  // extern "C"
}  // namespace ncclwatch::sim
