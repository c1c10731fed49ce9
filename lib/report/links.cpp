#include "lib/report/links.h"

#include <fmt/format.h>

#include "lib/base/strings.h"
#include "lib/base/text.h"
#include "lib/model/fault.h"
#include "lib/report/clauses.h"

namespace ncclwatch::report {
namespace {

using namespace model;

constexpr const char* kHandOver = "give the report's section \"Links\" to the network team";

// A dump may hold anything.
const LinkEnd& end_of(const Link& link, std::size_t index) {
  static const LinkEnd none;
  return index < link.ends.size() ? link.ends[index] : none;
}

std::string name_end(const LinkEnd& end, const Launchers& launchers) {
  if (end.rank) return name_rank(launchers, *end.rank);
  return end.node.empty() ? "a peer that is not known" : end.node;
}

std::string describe(const LinkEnd& end, const Launchers& launchers, Detail detail) {
  Clauses details;
  if (!end.adapter.empty()) details.push_back(end.adapter);
  if (!end.address.empty()) details.push_back(end.address);
  if (detail == Detail::full && end.port) details.push_back(fmt::format("port {}", *end.port));
  if (detail == Detail::full && end.queue_pair)
    details.push_back(fmt::format("queue pair {}", *end.queue_pair));
  const std::string name = name_with_node(end, launchers);
  return details.empty() ? name : fmt::format("{} ({})", name, fmt::join(details, ", "));
}

std::string describe_proof(const Link& link, const Launchers& launchers) {
  const std::string sender = name_end(end_of(link, 0), launchers);
  const std::string receiver = name_end(end_of(link, 1), launchers);
  switch (link.proof) {
    case LinkProof::tcp_unanswered:
      return fmt::format("{} holds {} for {}, and TCP got no answer to {} in a row", sender,
                         counted(link.held, "byte"), receiver, counted(link.tries, "attempt"));
    case LinkProof::tcp_connecting:
      return fmt::format("{} cannot connect to {}: TCP got no answer to {}", sender, receiver,
                         counted(link.tries, "attempt"));
    case LinkProof::rdma_gap:
      return fmt::format("{} keeps repeating {} that {} has not received", sender,
                         counted(link.held, "RDMA packet"), receiver);
    case LinkProof::rdma_retries_exceeded:
      return fmt::format("the adapter of {} ran out of retries, though {} is alive", sender, receiver);
    case LinkProof::unknown:
      break;
  }
  return "it carries no data";
}

std::size_t count_links(const Verdict& verdict) {
  const auto* cause = std::get_if<cause::BrokenLinks>(&verdict.cause);
  return std::max<std::size_t>(verdict.links.size(), cause != nullptr ? std::max(cause->count, 0) : 0);
}

std::string next_step_of(const Verdict& verdict) {
  if (has_never_connected(verdict))
    return "check that NCCL_SOCKET_IFNAME names an interface that all ranks reach, and that no firewall "
           "drops their connections";
  const std::string node = network_of(verdict).node;
  if (!node.empty()) return fmt::format("drain {} and requeue the job; {}", node, kHandOver);
  return fmt::format("restart from the last checkpoint, and {}; no node was shown to be at fault", kHandOver);
}

}  // namespace

std::string name_with_node(const LinkEnd& end, const Launchers& launchers) {
  return name_end(end, launchers) + (end.rank && !end.node.empty() ? " on " + end.node : "");
}

std::string name_network_fault(const Verdict& verdict) {
  const blame::Network network = network_of(verdict);
  if (!network.adapter.empty()) return fmt::format("adapter {} of {}", network.adapter, network.node);
  if (!network.node.empty()) return "the network of " + network.node;
  if (verdict.links.size() != 1) return counted(count_links(verdict), "link");
  return fmt::format("the link between {} and {}", name_end(end_of(verdict.links[0], 0), verdict.launchers),
                     name_end(end_of(verdict.links[0], 1), verdict.launchers));
}

std::string locate_network_fault(const Verdict& verdict) {
  const blame::Network network = network_of(verdict);
  const Launchers& launchers = verdict.launchers;
  if (network.node.empty() && verdict.links.size() == 1) {
    return fmt::format("the link between {} and {}",
                       describe(end_of(verdict.links[0], 0), launchers, Detail::brief),
                       describe(end_of(verdict.links[0], 1), launchers, Detail::brief));
  }
  Clauses links;
  for (const Link& link : verdict.links) {
    links.push_back(fmt::format("{} to {}", name_with_node(end_of(link, 0), launchers),
                                name_with_node(end_of(link, 1), launchers)));
  }
  return fmt::format("{}{}: {}", name_network_fault(verdict),
                     network.address.empty() ? "" : " (" + network.address + ")", join_some(links, 2));
}

Words words_of_links(const Verdict& verdict, std::string_view call) {
  const bool has_node = !network_of(verdict).node.empty();
  const std::size_t count = count_links(verdict);
  Words words{
      .summary = fmt::format("{} cannot finish, because {} {} no data; no rank is at fault", call,
                             name_network_fault(verdict), has_node || count == 1 ? "carries" : "carry"),
      .next_step = next_step_of(verdict)};
  if (verdict.links.empty()) return words;
  words.proof = describe_proof(verdict.links.front(), verdict.launchers);
  if (!has_node) {
    words.proof += "; the fault may be at either end, or between them";
  } else if (count > 1) {
    words.proof += fmt::format("; all {} broken links end there", count);
  } else {
    words.proof += "; that port went down";
  }
  return words;
}

Section links_of(const Incident& incident) {
  const Verdict& verdict = incident.verdict;
  Section section{"Links"};
  for (const Link& link : verdict.links) {
    section.add("{} to {}", describe(end_of(link, 0), verdict.launchers, Detail::full),
                describe(end_of(link, 1), verdict.launchers, Detail::full));
    section.add("  silent since {}: {}", format_utc(link.since, incident.wall_offset, "%F %T UTC"),
                describe_proof(link, verdict.launchers));
  }
  if (count_links(verdict) > verdict.links.size())
    section.add("and {}", counted(count_links(verdict) - verdict.links.size(), "further link"));
  return section;
}

}  // namespace ncclwatch::report
