#pragma once

#include "daemon/model/incident.h"

namespace ncclwatch::diagnose {

// Judges a saved incident afresh from the state that it holds.
model::Incident reanalyze(model::Incident incident);

}  // namespace ncclwatch::diagnose
