#pragma once

#include <string>

#include "daemon/model/incident.h"

namespace ncclwatch::actions {

struct Outcome {
  model::ActionState state = model::ActionState::failed;
  std::string detail;
};

}  // namespace ncclwatch::actions
