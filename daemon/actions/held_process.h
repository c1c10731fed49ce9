#pragma once

#include <memory>

#include "daemon/evidence/files.h"
#include "daemon/model/time.h"

namespace ncclwatch::actions {

// A process held by a pidfd. Unlike its pid, this can never come to mean another process.
class HeldProcess {
 public:
  // Takes `pidfd` over. With -1 it stands for a process that has exited.
  HeldProcess(int pid, int pidfd);
  // Whichever process has `pid` now.
  explicit HeldProcess(int pid);

  int pid() const { return pid_; }

  // Returns errno, or 0 if the signal was sent or the process has exited.
  int send(int signal) const;

  bool exits_by(model::Time deadline) const;
  bool has_exited() const { return exits_by({}); }

 private:
  int pid_;
  std::shared_ptr<const evidence::Descriptor> pidfd_;
};

}  // namespace ncclwatch::actions
