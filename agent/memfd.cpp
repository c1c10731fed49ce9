#include "agent/memfd.h"

// The kernel's headers clash with <fcntl.h>, so these calls have a file of their own.
#include <linux/fcntl.h>
#include <linux/memfd.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace ncclwatch::agent {

int create_memfd(const char* name) {
  return static_cast<int>(syscall(SYS_memfd_create, name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
}

bool seal_size(int descriptor) {
  return syscall(SYS_fcntl, descriptor, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0;
}

}  // namespace ncclwatch::agent
