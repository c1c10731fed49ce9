// A libnvidia-ml built from NVIDIA's header, so that it checks the daemon's own idea of the ABI.
// A GPU's UUID says how it behaves.

#include <nvml.h>
#include <unistd.h>

#include <atomic>
#include <string_view>

struct nvmlDevice_st {  // NOLINT(readability-identifier-naming)
  nvmlReturn_t ecc_result;
};

namespace {

std::atomic<int> sessions;
nvmlDevice_st with_ecc{NVML_SUCCESS};
nvmlDevice_st without_ecc{NVML_ERROR_NOT_SUPPORTED};

}  // namespace

extern "C" int open_sessions() {
  return sessions;
}

nvmlReturn_t nvmlInit() {
  ++sessions;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlShutdown() {
  --sessions;
  return NVML_SUCCESS;
}

const char* nvmlErrorString(nvmlReturn_t result) {
  return result == NVML_ERROR_GPU_IS_LOST ? "GPU is lost" : "Unknown Error";
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char* uuid, nvmlDevice_t* device) {
  const std::string_view name = uuid;
  if (sessions == 0) return NVML_ERROR_UNINITIALIZED;
  if (name == "GPU-lost") return NVML_ERROR_GPU_IS_LOST;
  while (name == "GPU-hung") pause();
  *device = name == "GPU-no-ecc" ? &without_ecc : &with_ecc;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId(const char* /*id*/, nvmlDevice_t* device) {
  return nvmlDeviceGetHandleByUUID("GPU-sound", device);
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t /*device*/, nvmlUtilization_t* utilization) {
  utilization->gpu = 100;
  utilization->memory = 3;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t /*device*/, unsigned* limit) {
  *limit = 700'000;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t /*device*/, unsigned* power) {
  *power = 117'800;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t type,
                                         nvmlEccCounterType_t counter, unsigned long long* count) {
  *count = type == NVML_MEMORY_ERROR_TYPE_UNCORRECTED && counter == NVML_VOLATILE_ECC ? 2 : 999;
  return device->ecc_result;
}
