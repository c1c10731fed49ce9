#pragma once

// The memfd calls, which glibc wraps only from 2.27.
namespace ncclwatch::agent {

// It can be sealed, and closes on exec. -1 on failure.
int create_memfd(const char* name);

bool seal_size(int descriptor);

}  // namespace ncclwatch::agent
