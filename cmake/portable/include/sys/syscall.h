// System calls that are newer than glibc 2.28's headers. Their numbers are the same on every architecture.
#pragma once

#include_next <sys/syscall.h>

#define SYS_pidfd_send_signal 424
#define SYS_pidfd_open 434
#define SYS_close_range 436
#define SYS_epoll_pwait2 441
