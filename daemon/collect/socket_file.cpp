#include "daemon/collect/socket_file.h"

#include <fmt/core.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <cerrno>
#include <cstring>
#include <stdexcept>

namespace ncclwatch::collect {

Descriptor listen_at(const std::filesystem::path& path) {
  const auto failure = [&](const std::string& reason) {
    return std::runtime_error(fmt::format("cannot listen for agents on {}: {}", path.string(), reason));
  };
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.empty() || path.native().size() >= sizeof address.sun_path) {
    throw failure(fmt::format("a socket's path must have 1 to {} bytes", sizeof address.sun_path - 1));
  }
  path.native().copy(address.sun_path, sizeof address.sun_path);
  const auto* generic = reinterpret_cast<const sockaddr*>(&address);
  const auto new_socket = [] {
    return Descriptor(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  };

  std::error_code error;
  if (path.has_parent_path()) std::filesystem::create_directories(path.parent_path(), error);
  if (error) throw failure(error.message());
  if (const auto status = std::filesystem::symlink_status(path, error); std::filesystem::exists(status)) {
    if (!std::filesystem::is_socket(status)) throw failure("something other than a socket is there");
    const Descriptor probe = new_socket();
    if (connect(probe.get(), generic, sizeof address) == 0 || errno == EAGAIN || errno == EPROTOTYPE) {
      throw failure("another daemon is listening there; stop it, or choose another --socket");
    }
    if (errno != ECONNREFUSED || unlink(path.c_str()) != 0) throw failure(std::strerror(errno));
  }

  Descriptor listening = new_socket();
  if (bind(listening.get(), generic, sizeof address) != 0 || listen(listening.get(), SOMAXCONN) != 0 ||
      chmod(path.c_str(), 0666) != 0) {
    throw failure(std::strerror(errno));
  }
  return listening;
}

}  // namespace ncclwatch::collect
