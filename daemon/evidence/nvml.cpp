#include "daemon/evidence/nvml.h"

#include <dlfcn.h>

#include <stdexcept>

namespace ncclwatch::evidence {
namespace {

// The few parts of nvml.h that are used, so that building needs no NVML.
using Device = void*;
constexpr int kSuccess = 0;
constexpr int kNotSupported = 3;
constexpr int kUncorrectedErrors = 1;
constexpr int kSinceDriverLoad = 0;
struct Utilisation {
  unsigned gpu = 0;
  unsigned memory = 0;
};

// While NVML is initialised, the GPUs cannot be reset nor the driver unloaded, which is just what
// an operator may want after a hang. So a session lasts for one reading.
class Session {
 public:
  explicit Session(const std::string& library) : library_(dlopen(library.c_str(), RTLD_NOW | RTLD_NODELETE)) {
    if (!library_) throw std::runtime_error(dlerror());
    shutdown_ = find<int>("nvmlShutdown");
    require(find<int>("nvmlInit_v2")());
  }
  ~Session() { shutdown_(); }
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  Device device(const model::Gpu& gpu) const {
    const bool by_uuid = !gpu.uuid.empty();
    Device device = nullptr;
    require(find<int, const char*, Device*>(by_uuid ? "nvmlDeviceGetHandleByUUID"
                                                    : "nvmlDeviceGetHandleByPciBusId_v2")(
        (by_uuid ? gpu.uuid : gpu.pci_bus_id).c_str(), &device));
    return device;
  }

  // False if the GPU has no such figure.
  template <typename... Arguments>
  bool query(const char* name, Arguments... arguments) const {
    const int result = find<int, Arguments...>(name)(arguments...);
    if (result != kNotSupported) require(result);
    return result == kSuccess;
  }

 private:
  template <typename Result, typename... Arguments>
  auto find(const char* name) const -> Result (*)(Arguments...) {
    void* function = dlsym(library_, name);
    if (!function) throw std::runtime_error(dlerror());
    return reinterpret_cast<Result (*)(Arguments...)>(function);
  }

  void require(int result) const {
    if (result != kSuccess) throw std::runtime_error(find<const char*, int>("nvmlErrorString")(result));
  }

  void* library_;  // Never unloaded: another thread may be blocked inside it.
  int (*shutdown_)() = nullptr;
};

}  // namespace

model::GpuEvidence read_gpu(const std::string& library, const model::Gpu& gpu) {
  const Session nvml(library);
  const Device device = nvml.device(gpu);
  model::GpuEvidence evidence;
  if (Utilisation percent; nvml.query("nvmlDeviceGetUtilizationRates", device, &percent)) {
    evidence.utilisation_percent = percent.gpu;
  }
  if (unsigned milliwatts = 0; nvml.query("nvmlDeviceGetPowerUsage", device, &milliwatts)) {
    evidence.power_watts = (milliwatts + 500) / 1000;
  }
  if (unsigned milliwatts = 0; nvml.query("nvmlDeviceGetEnforcedPowerLimit", device, &milliwatts)) {
    evidence.power_limit_watts = (milliwatts + 500) / 1000;
  }
  if (unsigned long long errors = 0;
      nvml.query("nvmlDeviceGetTotalEccErrors", device, kUncorrectedErrors, kSinceDriverLoad, &errors)) {
    evidence.uncorrected_ecc_errors = errors;
  }
  return evidence;
}

}  // namespace ncclwatch::evidence
