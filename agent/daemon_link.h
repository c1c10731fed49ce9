#pragma once

#include <sys/un.h>

#include <array>
#include <cstddef>

#include "agent/system.h"
#include "proto/hello.h"

namespace ncclwatch::agent {

// Introduces this process to the daemon, and never waits for it.
class DaemonLink {
 public:
  // Takes the environment as it is now.
  void prepare();

  // Says hello once. `memory` is a descriptor, or -1.
  void greet(int memory);

  // Says hello now, and again to every daemon that starts later.
  bool keep_greeting(const GuestDescriptor& memory);

  void hang_up() { socket_.close(); }

 private:
  void reconnect_forever();

  sockaddr_un address_;
  proto::Hello hello_;
  std::array<char, proto::kMaxHelloBytes - sizeof(proto::Hello)> variables_;
  std::size_t variables_size_;
  GuestDescriptor socket_;
  const GuestDescriptor* memory_;
};

}  // namespace ncclwatch::agent
