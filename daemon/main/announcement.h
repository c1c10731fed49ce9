#pragma once

#include <string>

#include "daemon/incident/tracker.h"

namespace ncclwatch::main {

// One line, without its end, for the log and for `ncclwatch run`.
std::string announcement(const incident::Event& event);

// Whether somebody should look: the incident is open, and a warning or worse.
bool is_alarming(const incident::Event& event);

}  // namespace ncclwatch::main
