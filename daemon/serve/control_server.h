#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>

namespace boost::asio {
class io_context;
}

namespace ncclwatch::serve {

// Who is asking, according to the kernel.
struct Caller {
  unsigned uid = 0;
  bool privileged = false;  // Root, or the daemon's own user.

  bool may_see(unsigned owner) const { return privileged || owner == uid; }
};

// The socket of the command line. Any local user may connect, send one line and read one reply.
class ControlServer {
 public:
  // May be called later, and from any thread, but only once.
  using Reply = std::function<void(std::string)>;
  using Handler = std::function<void(const Caller&, const std::string& request, Reply)>;

  // Replaces a socket that is there, so make sure first that no other daemon runs. Removes it when
  // destroyed. Throws std::runtime_error, with a message for the user.
  ControlServer(boost::asio::io_context& io, const std::filesystem::path& socket, Handler handler);
  ~ControlServer();

 private:
  class State;
  std::filesystem::path socket_;
  std::unique_ptr<State> state_;
};

}  // namespace ncclwatch::serve
