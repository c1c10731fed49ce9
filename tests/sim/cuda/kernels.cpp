#include "tests/sim/cuda/kernels.h"

namespace ncclwatch::sim {

Task kernel_task(std::string_view /*name*/, void** /*parameters*/) {
  return {};
}

}  // namespace ncclwatch::sim
