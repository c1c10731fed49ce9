#include "lib/model/fault.h"

#include <algorithm>
#include <csignal>

#include "lib/model/gpu_fault.h"

namespace ncclwatch::model {
namespace {

using enum FaultOwner;

constexpr int kNcclInvalidArgument = 4;
constexpr int kNcclInvalidUsage = 5;

template <typename T, typename... Types>
concept OneOf = (std::is_same_v<T, Types> || ...);

FaultOwner owner_of_error(int error) {
  return error == kNcclInvalidArgument || error == kNcclInvalidUsage ? job : unknown;
}

FaultOwner owner_of(const StuckHost& host) {
  if (host.state != HostState::blocked) return unknown;
  const Wait wait = host.thread.wait;
  if (is_in_file_io(host.thread)) return host.thread.mount.empty() ? unknown : infrastructure;
  // At the other end of a socket, or of a poll, may be anybody.
  const bool waits_for_own = wait == Wait::pipe || wait == Wait::lock || wait == Wait::child ||
                             wait == Wait::terminal || wait == Wait::terminal_output;
  return waits_for_own ? job : unknown;
}

FaultOwner owner_of(const Departure& departure) {
  if (departure.error != 0) return owner_of_error(departure.error);
  if (departure.communicator) return departure.communicator == CommState::leaving ? job : unknown;
  // Anybody may send SIGKILL or SIGTERM, and a framework's watchdog aborts for any reason.
  const ExitEvidence& exit = departure.exit;
  return exit.code || exit.oom_killed || exit.signal == SIGSEGV || exit.signal == SIGFPE ? job : unknown;
}

bool has_logged_hardware_fault(const Verdict& verdict) {
  return std::ranges::any_of(verdict.notes, [&](const Note& note) {
    if (const auto* log = std::get_if<note::GpuLog>(&note))
      return is_hardware_fault(log->xid) && is_culprit(verdict, log->rank);
    const auto* unwell = std::get_if<note::GpuUnwell>(&note);
    return unwell != nullptr && fault_of(unwell->health.trouble) > GpuFault::of_node &&
           is_culprit(verdict, unwell->rank);
  });
}

// A cause or an explanation that is missing here does not compile.
struct Owners {
  const Verdict& verdict;

  template <OneOf<cause::Mismatch, cause::Deadlock, cause::SkippedCreation, explanation::MixedSettings> T>
  FaultOwner operator()(const T& /*it*/) const {
    return job;
  }
  template <OneOf<explanation::FaultyGpu, explanation::FaultyPort, explanation::PortTimeouts> T>
  FaultOwner operator()(const T& /*it*/) const {
    return infrastructure;
  }
  template <OneOf<cause::Unknown, cause::Healthy, cause::Suspended, cause::RecentProgress, cause::Working,
                  cause::Straggler, cause::MembersMissing, cause::NeverReturns, cause::BlindAgents,
                  cause::OtherNodes, cause::Unreadable, cause::WaitOutside, explanation::None,
                  explanation::MixedVersions>
                T>
  FaultOwner operator()(const T& /*it*/) const {
    return unknown;
  }
  // The job's own kernel can block a GPU or its driver too.
  template <OneOf<cause::DeviceStuck, cause::DriverStuck, cause::NeverStarts> T>
  FaultOwner operator()(const T& /*it*/) const {
    return has_logged_hardware_fault(verdict) ? infrastructure : unknown;
  }
  template <OneOf<cause::RankLeft, cause::WaitAborted, cause::ExitedTooEarly> T>
  FaultOwner operator()(const T& it) const {
    return has_logged_hardware_fault(verdict) ? infrastructure : owner_of(it.departure);
  }
  template <OneOf<cause::HostStuck, cause::Silent> T>
  FaultOwner operator()(const T& it) const {
    return owner_of(it.host);
  }
  // A rank that moves data or gets replies may be held up by slow storage, or by a slow service.
  FaultOwner operator()(const cause::Overdue& it) const {
    const Work work = it.activity.work;
    return work == Work::computing || work == Work::in_debugger || work == Work::at_terminal ? job : unknown;
  }
  FaultOwner operator()(const cause::CreationFailed& it) const {
    return it.fault == CreationFault::shared_gpu ? job : owner_of_error(it.error);
  }
  FaultOwner operator()(const cause::NcclError& it) const { return owner_of_error(it.error); }
  // In a replay, the graph's own buffers are as likely a cause as the links.
  FaultOwner operator()(const cause::NeverFinishes& /*it*/) const {
    return verdict.operation && verdict.operation->graph_site != 0 ? unknown : infrastructure;
  }
  FaultOwner operator()(const cause::BrokenLinks& /*it*/) const {
    return has_never_connected(verdict) ? unknown : infrastructure;
  }
  FaultOwner operator()(const cause::AbsentNodes& it) const {
    return it.state == Absence::lost || it.has_dead_connections ? infrastructure : unknown;
  }
};

}  // namespace

bool has_never_connected(const Verdict& verdict) {
  return verdict.operation && verdict.operation->type == OpType::Init &&
         std::ranges::all_of(verdict.links,
                             [](const Link& link) { return link.proof == LinkProof::tcp_connecting; });
}

FaultOwner fault_of(const Verdict& verdict) {
  const bool is_explained = !std::holds_alternative<explanation::None>(verdict.explanation);
  return is_explained ? std::visit(Owners{verdict}, verdict.explanation)
                      : std::visit(Owners{verdict}, verdict.cause);
}

}  // namespace ncclwatch::model
