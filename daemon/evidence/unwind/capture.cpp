#include "daemon/evidence/unwind/capture.h"

#include <elf.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>

#include <algorithm>
#include <stdexcept>
#include <system_error>

#include "daemon/evidence/procfs.h"
#include "daemon/evidence/syscalls.h"

namespace ncclwatch::evidence {
namespace {

constexpr std::uint64_t kLongestStack = 512 << 10;
constexpr std::uint64_t kRedZone = 128;

#if defined(__x86_64__)

constexpr int kStackPointer = 7;
constexpr int kReturnAddress = 16;

void take_registers(const user_regs_struct& r, Capture& capture) {
  int number = 0;
  for (const auto value : {r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8, r.r9, r.r10, r.r11,
                           r.r12, r.r13, r.r14, r.r15, r.rip}) {
    capture.registers[number++] = value;
  }
  capture.program_counter = r.rip;
  capture.syscall = static_cast<long>(r.orig_rax);
}

// A running thread may enter epoll_wait, or the like, just as it is interrupted, and such calls
// then fail with EINTR. The kernel is told to resume them instead, unless a signal handler runs.
void resume_broken_call(int tid, const user_regs_struct& registers) {
  constexpr long kRestartUnlessHandled = -514;  // ERESTARTNOHAND
  const auto number = static_cast<long>(registers.orig_rax);
  const CallKind kind = kind_of_call(number);
  const bool did_nothing = kind == CallKind::epoll || kind == CallKind::write || kind == CallKind::lock ||
                           number == SYS_rt_sigtimedwait || number == SYS_io_getevents ||
                           (kind == CallKind::read && number != SYS_connect);
  if (static_cast<long>(registers.rax) == -EINTR && did_nothing) {
    ptrace(PTRACE_POKEUSER, tid, offsetof(user_regs_struct, rax), kRestartUnlessHandled);
  }
}

#elif defined(__aarch64__)

constexpr int kStackPointer = 31;

void take_registers(const user_regs_struct& r, Capture& capture) {
  for (int number = 0; number < kStackPointer; ++number) capture.registers[number] = r.regs[number];
  capture.registers[kStackPointer] = r.sp;
  capture.program_counter = r.pc;
}

// Here the kernel has settled a call's fate before the thread stops.
void resume_broken_call(int /*tid*/, const user_regs_struct& /*registers*/) {}

#endif

// The calls that the kernel resumes after an interrupt, with what is left of their timeouts.
bool resumes_unnoticed(const Path& process, const Syscall& call) {
  const CallKind kind = kind_of_call(call.number);
  if (call.number == SYS_read) {
    return read_descriptor_target(process, static_cast<int>(call.arguments[0]))
        .value_or("")
        .starts_with("pipe:");
  }
  return call.number == SYS_futex || (kind == CallKind::sleep && call.number != SYS_rt_sigtimedwait) ||
         kind == CallKind::poll || kind == CallKind::select || kind == CallKind::child ||
         kind == CallKind::yield || kind == CallKind::restarted;
}

// Holds a thread for as long as it lives.
class Pause {
 public:
  explicit Pause(int tid) : tid_(tid) {
    if (ptrace(PTRACE_SEIZE, tid, nullptr, nullptr) != 0) {
      throw std::system_error(errno, std::generic_category(), "ptrace");
    }
    ptrace(PTRACE_INTERRUPT, tid, nullptr, nullptr);
    // The stop may be for a signal of the thread's own. WNOWAIT leaves that signal with the kernel,
    // which delivers it even if we are killed now.
    siginfo_t stop{};
    if (waitid(P_PID, tid, &stop, WSTOPPED | WEXITED | WNOWAIT | __WALL) != 0 ||
        stop.si_code != CLD_TRAPPED) {
      waitpid(tid, nullptr, WNOHANG | __WALL);  // Its parent hears of its end only after we have.
      throw std::runtime_error("it exited");
    }
    if (stop.si_status >> 8 != PTRACE_EVENT_STOP) signal_ = stop.si_status;
  }
  ~Pause() { ptrace(PTRACE_DETACH, tid_, nullptr, signal_); }
  Pause(const Pause&) = delete;
  Pause& operator=(const Pause&) = delete;

 private:
  int tid_;
  long signal_ = 0;
};

}  // namespace

Capturer::Capturer(int pid, bool may_interrupt)
    : process_(process_directory("/proc", pid)), may_interrupt_(may_interrupt) {
  const auto maps = read_file(process_ / "maps");
  if (!maps) throw std::runtime_error(describe_failure(process_ / "maps"));
  for (const std::string_view line : split(*maps, "\n")) {
    mapping_begins_[to_number(line.substr(line.find('-') + 1), 16)] = to_number(line, 16);
  }
}

Capture Capturer::capture(int tid) const {
  const Path task = thread_directory(process_, tid);
  const auto stat = read_stat(task);
  if (!stat) throw std::runtime_error(describe_failure(task / "stat"));
  const auto call = read_syscall(task);
  const bool interruptible = may_interrupt_ && (stat->state == 'R' || stat->state == 'S');
  if (!call) {
    // This file is the owner's alone, even where ptrace is allowed.
    if (interruptible && stat->state == 'R') return interrupt(tid);
    throw std::runtime_error(describe_failure(task / "syscall"));
  }
  if (call->number == Syscall::kRunning) {
    if (interruptible) return interrupt(tid);
    throw std::runtime_error("it is running, and only a stalled rank is interrupted");
  }
  if (interruptible && resumes_unnoticed(process_, *call)) {
    try {
      return interrupt(tid);
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): another tracer has it.
    }
  }

  // Two registers are known without touching the thread. They reach as far as the first frame that
  // needs a frame pointer which no inner frame saved.
  Capture capture{.tid = tid, .syscall = call->number, .program_counter = call->program_counter};
  capture.registers[kStackPointer] = call->stack_pointer;
#ifdef __x86_64__
  capture.registers[kReturnAddress] = call->program_counter;
#endif
  copy_stack(call->stack_pointer, capture);
  return capture;
}

Capture Capturer::interrupt(int tid) const {
  const Pause pause(tid);
  user_regs_struct registers{};
  iovec into{&registers, sizeof registers};
  if (ptrace(PTRACE_GETREGSET, tid, NT_PRSTATUS, &into) != 0 || into.iov_len != sizeof registers) {
    throw std::runtime_error("its registers cannot be read");
  }
  resume_broken_call(tid, registers);
  Capture capture{.tid = tid};
  take_registers(registers, capture);
  copy_stack(capture.registers[kStackPointer], capture);
  return capture;
}

// Never past the stack's own mapping: the next one may be a device's or a hung mount's.
void Capturer::copy_stack(std::uint64_t stack_pointer, Capture& capture) const {
  const auto mapping = mapping_begins_.upper_bound(stack_pointer);
  if (mapping == mapping_begins_.end()) return;
  capture.stack_begin = std::max(mapping->second, stack_pointer - kRedZone);
  capture.stack = read_memory(process_, capture.stack_begin,
                              std::min(mapping->first - capture.stack_begin, kLongestStack));
}

}  // namespace ncclwatch::evidence
