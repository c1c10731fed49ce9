#include "daemon/collect/peer.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "daemon/collect/closing.h"
#include "proto/hello.h"

namespace ncclwatch::collect {
namespace {

constexpr int kPeerPidfd = 77;            // SO_PEERPIDFD, from Linux 6.5.
constexpr std::size_t kMostRights = 253;  // SCM_MAX_FD. Any that did not fit would be closed on this thread.

}  // namespace

Peer peer_of(int socket) {
  ucred credentials{.pid = 0, .uid = static_cast<uid_t>(-1)};
  socklen_t size = sizeof credentials;
  getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &credentials, &size);
  return {.uid = credentials.uid, .pid = credentials.pid};
}

Descriptor open_exit_notice(int socket, int pid) {
  // Unlike the pid, this cannot have come to mean another process.
  int notice = -1;
  socklen_t size = sizeof notice;
  if (getsockopt(socket, SOL_SOCKET, kPeerPidfd, &notice, &size) == 0) return Descriptor(notice);
  if (errno == ENOPROTOOPT) return Descriptor(static_cast<int>(syscall(SYS_pidfd_open, pid, 0)));
  if (errno == EINVAL) errno = ESRCH;
  return Descriptor();
}

bool is_readable(int descriptor) {
  pollfd wanted{.fd = descriptor, .events = POLLIN};
  return poll(&wanted, 1, 0) > 0;
}

std::optional<Packet> receive_packet(int socket) {
  Packet packet{.bytes = std::string(proto::kMaxHelloBytes + 1, '\0')};
  iovec buffer{packet.bytes.data(), packet.bytes.size()};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(kMostRights * sizeof(int))> control{};
  msghdr message{
      .msg_iov = &buffer, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
  const Impatience impatience;  // The kernel closes those for which there is no descriptor left.
  const ssize_t size = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  if (size < 0) return errno == EAGAIN ? std::nullopt : std::optional(Packet{});

  packet.bytes.resize(size);
  packet.lost_descriptors = (message.msg_flags & MSG_CTRUNC) != 0;
  const cmsghdr* rights = CMSG_FIRSTHDR(&message);
  if (rights != nullptr && rights->cmsg_level == SOL_SOCKET && rights->cmsg_type == SCM_RIGHTS) {
    std::vector<int> numbers((rights->cmsg_len - CMSG_LEN(0)) / sizeof(int));
    std::memcpy(numbers.data(), CMSG_DATA(rights), numbers.size() * sizeof(int));
    for (const int number : numbers) packet.descriptors.emplace_back(number);
  }
  return packet;
}

ino_t inode_of(int memfd) {
  struct stat status{};
  fstat(memfd, &status);
  return status.st_ino;
}

}  // namespace ncclwatch::collect
