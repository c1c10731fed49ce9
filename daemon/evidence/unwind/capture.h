#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "daemon/evidence/files.h"

namespace ncclwatch::evidence {

// A thread at one moment: all that unwinding needs, so that the thread need not wait for it.
struct Capture {
  int tid = 0;
  long syscall = -1;
  std::uint64_t program_counter = 0;
  std::map<int, std::uint64_t> registers;  // By DWARF number.
  std::uint64_t stack_begin = 0;
  std::string stack;
};

// Copies threads' registers and stacks. No signal is ever sent: a thread is paused by
// PTRACE_INTERRUPT, which the kernel undoes by itself if this process dies.
class Capturer {
 public:
  Capturer(int pid, bool may_interrupt);

  // It throws if the thread is gone, may not be traced, or runs and may not be interrupted.
  Capture capture(int tid) const;

 private:
  Capture interrupt(int tid) const;
  void copy_stack(std::uint64_t stack_pointer, Capture& capture) const;

  Path process_;
  bool may_interrupt_;
  std::map<std::uint64_t, std::uint64_t> mapping_begins_;  // By their ends.
};

}  // namespace ncclwatch::evidence
