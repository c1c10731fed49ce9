#include "daemon/actions/held_process.h"

#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

namespace ncclwatch::actions {
namespace {

constexpr std::chrono::milliseconds kLongestPoll = std::chrono::hours(1);

}  // namespace

HeldProcess::HeldProcess(int pid, int pidfd)
    : pid_(pid), pidfd_(std::make_shared<evidence::Descriptor>(pidfd)) {}

HeldProcess::HeldProcess(int pid) : HeldProcess(pid, static_cast<int>(syscall(SYS_pidfd_open, pid, 0))) {}

int HeldProcess::send(int signal) const {
  if (!*pidfd_ || syscall(SYS_pidfd_send_signal, pidfd_->get(), signal, nullptr, 0) == 0) return 0;
  return errno == ESRCH ? 0 : errno;
}

bool HeldProcess::exits_by(model::Time deadline) const {
  if (!*pidfd_) return true;
  do {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - model::Time::clock::now());
    pollfd exited{.fd = pidfd_->get(), .events = POLLIN};
    if (poll(&exited, 1, static_cast<int>(std::clamp(left, {}, kLongestPoll).count())) > 0) return true;
  } while (model::Time::clock::now() < deadline);
  return false;
}

}  // namespace ncclwatch::actions
