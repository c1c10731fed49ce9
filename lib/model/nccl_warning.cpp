#include "lib/model/nccl_warning.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <initializer_list>
#include <optional>
#include <string>
#include <utility>

#include "lib/base/strings.h"

namespace ncclwatch::model {
namespace {

using Phrases = std::initializer_list<std::string_view>;
using NamedNumber = std::pair<std::string_view, int>;

constexpr std::size_t kMaxNameBytes = 253;  // That of a host.
constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kOfGid = "0123456789abcdefABCDEF:.";
constexpr std::string_view kOfName = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ._-:%";

// As libibverbs words them. Those up to kLastFatalEvent break a queue or the adapter.
constexpr int kLastFatalEvent = 8;
constexpr auto kEvents = std::to_array<NamedNumber>({{"CQ error", 0},
                                                     {"local work queue catastrophic error", 1},
                                                     {"invalid request local work queue error", 2},
                                                     {"local access violation work queue error", 3},
                                                     {"local catastrophic error", kLastFatalEvent},
                                                     {"port active", 9},
                                                     {"port error", kPortWentDown},
                                                     {"LID change", 11},
                                                     {"P_Key change", 12},
                                                     {"SM change", 13},
                                                     {"client reregistration", 17},
                                                     {"GID table change", 18}});

constexpr auto kErrors = std::to_array<NamedNumber>({{"Broken pipe", EPIPE},
                                                     {"Network is unreachable", ENETUNREACH},
                                                     {"Software caused connection abort", ECONNABORTED},
                                                     {"Connection reset by peer", ECONNRESET},
                                                     {"Connection timed out", ETIMEDOUT},
                                                     {"Connection refused", ECONNREFUSED},
                                                     {"No route to host", EHOSTUNREACH}});

// What follows the first of the phrases that the text has; empty if it has none.
std::string_view after(std::string_view text, Phrases phrases) {
  for (const std::string_view phrase : phrases) {
    if (const std::size_t at = text.find(phrase); at != text.npos) return text.substr(at + phrase.size());
  }
  return {};
}

std::string_view leading(std::string_view text, std::string_view letters) {
  const std::string_view run = text.substr(0, text.find_first_not_of(letters));
  return run.size() <= kMaxNameBytes ? run : std::string_view();
}

// "12", or "IBV_WC_RETRY_EXC_ERR(12)".
template <typename Number = int>
std::optional<Number> number_at(std::string_view text) {
  const std::size_t name = leading(text, kOfName).size();
  if (text.substr(name).starts_with('(')) text.remove_prefix(name + 1);
  return whole_number<Number>(leading(text, kDigits));
}

template <std::size_t kSize>
std::optional<int> number_named_in(std::string_view text, const std::array<NamedNumber, kSize>& names) {
  const auto found =
      std::ranges::find_if(names, [text](const NamedNumber& each) { return contains(text, each.first); });
  return found != names.end() ? std::optional(found->second) : std::nullopt;
}

// "10.0.0.2<40312>", "fe80::1%eth0<40312>" or "gpu-02<40312>".
Endpoint endpoint_at(std::string_view text) {
  const std::string_view host = leading(text, kOfName);
  const std::string_view rest = text.substr(host.size());
  if (host.empty() || !rest.starts_with('<')) return {};
  const std::string_view digits = leading(rest.substr(1), kDigits);
  const auto port = whole_number<std::uint16_t>(digits);
  if (!port || !rest.substr(1 + digits.size()).starts_with('>')) return {};
  return {std::string(host.substr(0, host.find('%'))), *port};
}

// "mlx5_0" as it is, and "mlx5_0:1" as "mlx5_0/1".
std::string adapter_at(std::string_view text) {
  std::string adapter(leading(text, kOfName));
  if (const std::size_t colon = adapter.rfind(':'); colon != adapter.npos) adapter[colon] = '/';
  return adapter;
}

std::string gid_at(std::string_view text) {
  const std::string_view gid = leading(text, kOfGid);
  return contains(gid, ":") ? std::string(gid) : "";
}

void read_transfer(std::string_view text, NcclWarning& warning) {
  warning.kind = WarningKind::failed_transfer;
  warning.peer = endpoint_at(text);
  warning.status = number_at(after(text, {" with status=", " with error "}));
  warning.vendor_error = number_at(after(text, {" vendor_err=", " vendor err "}));
  warning.queue_pair = number_at<std::uint32_t>(after(text, {" qp_num="}));
  warning.local_gid = gid_at(after(text, {" localGid "}));
  warning.remote_gid = gid_at(after(text, {" remoteGids", " remoteGid "}));
  warning.adapter = adapter_at(after(text, {" hca "}));
}

// Up to 2.19 it names no adapter, and up to 2.22 it does not say which events are fatal.
void read_event(std::string_view text, NcclWarning& warning) {
  warning.status = number_named_in(text, kEvents);
  const bool is_fatal = contains_any(text, {"async fatal", "with fatal error"}) ||
                        warning.status.value_or(kPortWentDown) <= kLastFatalEvent;
  warning.kind = is_fatal ? WarningKind::adapter_failure : WarningKind::port_event;
  if (contains(leading(text, kOfName), ":")) warning.adapter = adapter_at(text);
  warning.queue_pair = number_at<std::uint32_t>(after(text, {" qpn="}));
}

// RoCE resolves the peer's address in this call, so that is where a missing route shows.
void read_pairing(std::string_view text, NcclWarning& warning) {
  warning.kind = WarningKind::connection_failed;
  warning.status = number_at(text);
  if (!warning.status) warning.status = number_named_in(text, kErrors);
  warning.adapter = adapter_at(after(text, {" on dev "}));
  warning.local_gid = gid_at(after(after(text, {" local GID index "}), {" local GID "}));
  warning.remote_gid = gid_at(after(text, {", remote GID "}));
}

void read_socket(std::string_view text, NcclWarning& warning) {
  const std::string_view closed = after(text, {"Connection closed by remote peer "});
  const std::string_view broken = after(text, {"Call to recv from ", "Call to send to "});
  const std::string_view unmade = after(text, {"Connect to ", "connect to "});
  const std::string_view peer =
      std::max({closed, broken, unmade}, [](auto one, auto other) { return one.size() < other.size(); });
  warning.peer = endpoint_at(peer);
  const bool gave_up = contains_any(text, {"Connect: exceeded ", "exceeded error retry count"});
  if (warning.peer.address.empty() && !gave_up) return;
  warning.status = number_named_in(text, kErrors);
  const bool peer_left = !closed.empty() || warning.status == ECONNRESET || warning.status == EPIPE;
  warning.kind = peer_left ? WarningKind::connection_closed : WarningKind::connection_failed;
}

}  // namespace

NcclWarning read_warning(std::string_view text) {
  NcclWarning warning{.text = std::string(text)};
  const std::string_view of_adapter = after(text, {"NET/IB : "});
  if (const auto transfer = after(text, {"Got completion from peer "}); !transfer.empty()) {
    read_transfer(transfer, warning);
  } else if (contains_any(of_adapter, {"async ", "GID table changed", "with fatal error"})) {
    read_event(of_adapter, warning);
  } else if (const auto pairing = after(text, {"Call to ibv_modify_qp failed with "}); !pairing.empty()) {
    read_pairing(pairing, warning);
  } else {
    read_socket(text, warning);
  }
  return warning;
}

int weight_of(const NcclWarning& warning) {
  switch (warning.kind) {
    case WarningKind::adapter_failure:
      return 4;
    case WarningKind::failed_transfer:
      return warning.status == kWorkFlushed ? 1 : 3;
    case WarningKind::port_event:
      return warning.status == kPortWentDown ? 3 : 0;
    case WarningKind::connection_failed:
      return 2;
    case WarningKind::connection_closed:
    case WarningKind::unknown:
      break;
  }
  return 1;
}

}  // namespace ncclwatch::model
