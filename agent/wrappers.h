#pragma once

#include "agent/library.h"

namespace ncclwatch::agent {

// A wrapper that always calls into this copy of NCCL, or null if there are too many copies.
void* bound_wrapper(const Library& library, Function function);

}  // namespace ncclwatch::agent
