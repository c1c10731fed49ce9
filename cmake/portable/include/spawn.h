// glibc has posix_spawn_file_actions_addclosefrom_np only from 2.34.
#pragma once

#include_next <spawn.h>

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>

inline int posix_spawn_file_actions_addclosefrom_np(posix_spawn_file_actions_t* actions, int first) {
  using Function = int (*)(posix_spawn_file_actions_t*, int);
  if (void* real = dlsym(RTLD_DEFAULT, "posix_spawn_file_actions_addclosefrom_np")) {
    return reinterpret_cast<Function>(real)(actions, first);
  }

  // This misses a descriptor that another thread opens before the spawn, unless it closes on exec.
  DIR* open_now = opendir("/proc/self/fd");
  if (open_now == nullptr) return errno;
  while (const dirent* entry = readdir(open_now)) {
    const int descriptor = atoi(entry->d_name);
    if (descriptor >= first) posix_spawn_file_actions_addclose(actions, descriptor);
  }
  closedir(open_now);
  return 0;
}
