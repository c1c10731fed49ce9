#pragma once

#include <sys/types.h>

#include <csignal>
#include <map>
#include <string>
#include <vector>

namespace ncclwatch::cli {

// The user's command, as a child that gets the signals meant for this process. It stays in this
// process group, so the terminal and job control treat it as they would without us.
class JobProcess {
 public:
  // Holds signals back from now on, so create it before any thread.
  JobProcess();

  void start(const std::vector<std::string>& command, const std::map<std::string, std::string>& variables);

  pid_t pid() const { return pid_; }

  // Passes signals on until the job ends, and returns its wait status.
  int wait();

 private:
  bool job_got_it_too(const siginfo_t& signal) const;

  sigset_t awaited_{};
  sigset_t inherited_mask_{};
  void (*inherited_child_action_)(int) = nullptr;
  pid_t pid_ = -1;
};

// Returns the exit code in `wait_status`, or ends this process by the signal in it.
int end_like(int wait_status);

}  // namespace ncclwatch::cli
