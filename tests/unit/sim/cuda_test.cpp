// The simulated driver refuses what CUDA refuses. An agent that passes on a lenient one proves nothing.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include <atomic>
#include <future>

namespace {

template <class Call>
CUresult on_another_thread(const Call& call) {
  return std::async(std::launch::async, call).get();
}

class SimulatedCuda : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_EQ(cudaSetDevice(0), cudaSuccess);
    ASSERT_EQ(cuStreamCreate(&stream, CU_STREAM_DEFAULT), CUDA_SUCCESS);
    ASSERT_EQ(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), CUDA_SUCCESS);
  }

  void begin_capture() {
    ASSERT_EQ(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL), CUDA_SUCCESS);
  }
  CUresult end_capture() { return cuStreamEndCapture(stream, &graph); }

  CUstream stream = nullptr;
  CUevent event = nullptr;
  CUgraph graph = nullptr;
};

TEST_F(SimulatedCuda, AThreadWithoutAContextCannotCreateEventsOrUseTheLegacyStream) {
  EXPECT_EQ(on_another_thread([&] { return cuEventCreate(&event, 0); }), CUDA_ERROR_INVALID_CONTEXT);
  EXPECT_EQ(on_another_thread([&] { return cuEventRecord(event, nullptr); }), CUDA_ERROR_INVALID_CONTEXT);
}

TEST_F(SimulatedCuda, AnEventBelongsToOneContext) {
  cudaSetDevice(1);
  EXPECT_EQ(cuEventRecord(event, nullptr), CUDA_ERROR_INVALID_HANDLE);
  EXPECT_EQ(cuEventRecord(event, stream), CUDA_SUCCESS);
}

TEST_F(SimulatedCuda, AStreamWritesOnlyToRegisteredMemory) {
  std::uint64_t word = 0;
  const auto address = reinterpret_cast<CUdeviceptr>(&word);
  EXPECT_EQ(cuStreamWriteValue64(stream, address, 7, 0), CUDA_ERROR_INVALID_VALUE);
  ASSERT_EQ(cuMemHostRegister(&word, sizeof word, CU_MEMHOSTREGISTER_DEVICEMAP), CUDA_SUCCESS);
  EXPECT_EQ(cuStreamWriteValue64(stream, address, 7, 0), CUDA_SUCCESS);
  cuMemHostUnregister(&word);
  EXPECT_EQ(word, 7U);
}

TEST_F(SimulatedCuda, TheLegacyStreamWaitsForBlockingStreams) {
  static std::atomic<bool> released = false;
  cuLaunchHostFunc(stream, [](void*) { released.wait(false); }, nullptr);
  cuEventRecord(event, nullptr);
  EXPECT_EQ(cuEventQuery(event), CUDA_ERROR_NOT_READY);
  released = true;
  released.notify_one();
  EXPECT_EQ(cuEventSynchronize(event), CUDA_SUCCESS);
}

TEST_F(SimulatedCuda, AQueryFromAnotherThreadSpoilsAGlobalCapture) {
  begin_capture();
  EXPECT_EQ(on_another_thread([&] { return cuEventQuery(event); }), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  EXPECT_EQ(end_capture(), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

TEST_F(SimulatedCuda, ARelaxedThreadMayQueryDuringACapture) {
  begin_capture();
  const auto relaxed_query = [&] {
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    cuThreadExchangeStreamCaptureMode(&mode);
    return cuEventQuery(event);
  };
  EXPECT_EQ(on_another_thread(relaxed_query), CUDA_SUCCESS);
  EXPECT_EQ(end_capture(), CUDA_SUCCESS);
}

TEST_F(SimulatedCuda, ACapturedEventCannotBeQueried) {
  begin_capture();
  cuEventRecord(event, stream);
  ASSERT_EQ(end_capture(), CUDA_SUCCESS);
  EXPECT_EQ(cuEventQuery(event), CUDA_ERROR_CAPTURED_EVENT);
}

TEST_F(SimulatedCuda, AForkedStreamMustRejoinAndThenRunsAtEveryReplay) {
  int runs = 0;
  CUstream side = nullptr;
  cuStreamCreate(&side, CU_STREAM_NON_BLOCKING);
  const auto fork = [&] {
    begin_capture();
    cuEventRecord(event, stream);
    cuStreamWaitEvent(side, event, 0);
    cuLaunchHostFunc(side, [](void* count) { ++*static_cast<int*>(count); }, &runs);
  };
  fork();
  EXPECT_EQ(end_capture(), CUDA_ERROR_STREAM_CAPTURE_UNJOINED);

  fork();
  cuEventRecord(event, side);
  cuStreamWaitEvent(stream, event, 0);
  ASSERT_EQ(end_capture(), CUDA_SUCCESS);
  CUgraphExec executable = nullptr;
  cuGraphInstantiate(&executable, graph, 0);
  for (int replay = 0; replay < 3; ++replay) cuGraphLaunch(executable, stream);
  cuStreamSynchronize(stream);
  EXPECT_EQ(runs, 3);
}

}  // namespace
