#pragma once

#include <string_view>

namespace ncclwatch::evidence {

// System calls, grouped by what they wait for and by where their arguments say so.
enum class CallKind {
  other,
  read,  // From here to lock_file, the first argument is a descriptor.
  write,
  flush,
  inspect,
  lock_file,
  flush_all,
  close,
  path,     // The first argument is a path.
  path_at,  // A directory's descriptor, then a path.
  poll,
  select,
  epoll,
  lock,
  child,
  sleep,
  yield,
  restarted,  // A poll, a sleep or a lock that was resumed after a stop; its arguments remain.
};

CallKind kind_of_call(long number);

// For a restarted call, and for a thread whose call we may not read.
CallKind kind_of_wait_channel(std::string_view wait_channel);

}  // namespace ncclwatch::evidence
