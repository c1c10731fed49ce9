#include "daemon/evidence/socket_traffic.h"

#include <fcntl.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <future>
#include <system_error>

namespace ncclwatch::evidence {
namespace {

[[noreturn]] void fail(const char* what, int error = errno) {
  throw std::system_error(error, std::generic_category(), what);
}

Descriptor open_diagnostics() {
  Descriptor netlink(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  if (!netlink) fail("socket diagnostics");
  return netlink;
}

Descriptor open_diagnostics_of(const Path& process) {
  if (read_link(process / "ns/net") == read_link("/proc/thread-self/ns/net")) return open_diagnostics();
  // A socket stays in the namespace where it was made, so only a passing thread has to enter it.
  const auto enter_and_open = [&] {
    const Descriptor network(open((process / "ns/net").c_str(), O_RDONLY | O_CLOEXEC));
    if (!network || setns(network.get(), CLONE_NEWNET) != 0) fail("entering its network namespace");
    return open_diagnostics();
  };
  return std::async(std::launch::async, enter_and_open).get();
}

void request_connections(int netlink, std::uint8_t family) {
  constexpr std::uint32_t kEstablished = 1 << 1;
  constexpr std::uint32_t kCloseWait = 1 << 8;
  struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } const request{.header = {.nlmsg_len = sizeof request,
                             .nlmsg_type = SOCK_DIAG_BY_FAMILY,
                             .nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP},
                  .body = {.sdiag_family = family,
                           .sdiag_protocol = IPPROTO_TCP,
                           .idiag_ext = 1 << (INET_DIAG_INFO - 1),
                           .idiag_states = kEstablished | kCloseWait}};
  if (send(netlink, &request, sizeof request, 0) < 0) fail("socket diagnostics");
}

void add_connection(nlmsghdr* header, TcpTrafficByInode& traffic) {
  auto* connection = static_cast<inet_diag_msg*>(NLMSG_DATA(header));
  int left = static_cast<int>(header->nlmsg_len - NLMSG_LENGTH(sizeof *connection));
  for (auto* attribute = reinterpret_cast<rtattr*>(connection + 1); RTA_OK(attribute, left);
       attribute = RTA_NEXT(attribute, left)) {
    if (attribute->rta_type != INET_DIAG_INFO) continue;
    tcp_info info{};
    std::memcpy(&info, RTA_DATA(attribute), std::min<std::size_t>(sizeof info, RTA_PAYLOAD(attribute)));
    traffic[connection->idiag_inode] = {.received = {info.tcpi_bytes_received, info.tcpi_data_segs_in},
                                        .sent = {info.tcpi_bytes_acked, info.tcpi_data_segs_out}};
  }
}

void receive_connections(int netlink, TcpTrafficByInode& traffic) {
  alignas(nlmsghdr) std::array<char, 32768> buffer;
  while (true) {
    ssize_t left = recv(netlink, buffer.data(), buffer.size(), 0);
    if (left <= 0) fail("socket diagnostics");
    for (auto* header = reinterpret_cast<nlmsghdr*>(buffer.data()); NLMSG_OK(header, left);
         header = NLMSG_NEXT(header, left)) {
      if (header->nlmsg_type == NLMSG_DONE || header->nlmsg_type == NLMSG_ERROR) {
        const int error = -*static_cast<int*>(NLMSG_DATA(header));
        if (error != 0) fail("socket diagnostics", error);
        return;
      }
      add_connection(header, traffic);
    }
  }
}

}  // namespace

TcpTrafficByInode read_tcp_traffic(const Path& process) {
  const Descriptor netlink = open_diagnostics_of(process);
  TcpTrafficByInode traffic;
  for (const std::uint8_t family : {AF_INET, AF_INET6}) {
    request_connections(netlink.get(), family);
    receive_connections(netlink.get(), traffic);
  }
  return traffic;
}

}  // namespace ncclwatch::evidence
