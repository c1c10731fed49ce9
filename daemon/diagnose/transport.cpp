#include <fmt/core.h>

#include "daemon/diagnose/attendance.h"
#include "daemon/diagnose/clock.h"

namespace ncclwatch::diagnose {
namespace {

// A poller that has been silent for this long may have missed the completion.
constexpr Duration kStalePoller = std::chrono::seconds(2);

constexpr int kMostRanksListed = 1 << 20;

// The ends that are in the same operation as the first.
NodeIds same_operation(const WaitGraph& graph, NodeIds ends) {
  const Operation& first = *graph[ends.front()].operation;
  const bool is_transfer = first.type == OpType::Send || first.type == OpType::Recv;
  std::erase_if(ends, [&](NodeId id) {
    const Operation& other = *graph[id].operation;
    return other.comm != first.comm || (!is_transfer && other.seq != first.seq);
  });
  return ends;
}

bool has_moved_data(const Job& job) {
  return std::ranges::any_of(job.ranks, [](const Rank& rank) {
    return std::ranges::any_of(rank.operations, [&rank](const Operation& operation) {
      const Communicator* view = find_communicator(rank, operation.comm);
      return operation.completed_at && lane_of(operation.type) != Lane::host_call &&
             (view == nullptr || view->size > 1);
    });
  });
}

void word_running(const Inquiry& inquiry, const std::vector<int>& ranks, Verdict& verdict) {
  const bool is_first = !has_moved_data(inquiry.job);
  verdict.summary = fmt::format("every member started {}, and it never finishes on {}",
                                describe(*verdict.operation), name_ranks(ranks));
  verdict.no_rank_at_fault = true;
  verdict.proof = fmt::format("the calls match, and the last GPU reached it {} ago{}",
                              approximate(inquiry.now - verdict.since),
                              is_first ? "; no operation of this job has ever finished" : "");
  if (is_first) {
    verdict.next_step =
        "retry with NCCL_P2P_DISABLE=1; if that works, have the admin check PCIe ACS and the IOMMU";
  } else if (verdict.operation->graph_site != 0) {
    verdict.next_step = "retry without CUDA graphs, or with NCCL_GRAPH_REGISTER=0";
  } else {
    verdict.next_step =
        "restart from the last checkpoint with NCCL_DEBUG=WARN, and have the links between these GPUs "
        "checked";
  }
}

void word_in_call(const Inquiry& inquiry, const Node& end, const std::vector<int>& ranks, Verdict& verdict) {
  const OpType type = verdict.operation->type;
  verdict.proof = fmt::format("the last member called it {} ago", approximate(inquiry.now - verdict.since));
  verdict.summary = fmt::format("every member has called {}, and NCCL does not return on {}", name_of(type),
                                name_ranks(ranks));
  // Where the others got through the same call, the fault is in these processes.
  const bool others_returned = std::ranges::any_of(
      end.waiters, [&inquiry](NodeId id) { return inquiry.graph[id].kind == NodeKind::meeting; });
  if (others_returned) {
    verdict.culprits = ranks;
    verdict.next_step =
        "keep the native stack from the dump and upgrade NCCL; do not drain the node for this";
    return;
  }
  verdict.no_rank_at_fault = true;
  verdict.next_step =
      is_teardown(type)
          ? "the work is done, so stop the job; destroy CUDA graphs before the communicators that they use"
          : "retry with NCCL_DEBUG=INFO, and check that NCCL_SOCKET_IFNAME names an interface that all ranks "
            "reach";
}

// Nobody can say that the unseen side is not at work, so it gets the longest wait before a page.
std::optional<Verdict> unknown_verdict(const Inquiry& inquiry, const NodeIds& ends, Time since,
                                       const std::vector<int>& ranks) {
  if (severity_of(inquiry, inquiry.graph[ends.front()], since, ranks, Sign::none) <= Severity::info) {
    return std::nullopt;
  }
  since = restarted(inquiry, since, ranks, Sign::weak);
  const bool at_ceiling = inquiry.now - since >= ceiling_of(inquiry.policy);
  return verdict_on(inquiry, ends, Kind::unknown, at_ceiling ? Severity::critical : Severity::warning, since);
}

void judge_arrived(const Inquiry& inquiry, const NodeIds& ends, Findings& findings) {
  const Node& first = inquiry.graph[ends.front()];
  std::vector<int> ranks;
  Time since = first.since;
  bool observed = first.launch->in_call();
  for (const NodeId id : ends) {
    const Node& end = inquiry.graph[id];
    ranks.push_back(end.rank->rank);
    since = std::max(since, end.since);
    observed |= end.operation->gpu_observed && inquiry.now - end.rank->observed_at < kStalePoller;
  }
  ranks = ascending(ranks);
  for (const Operation& operation : first.launch->operations) {
    since = std::max(since, last_arrival(inquiry.index, *first.rank, operation));
  }

  if (!observed) {
    if (auto verdict = unknown_verdict(inquiry, ends, since, ranks)) {
      verdict->missing_ranks = ranks;
      verdict->summary = fmt::format("it is not observed whether {} has finished on {}",
                                     describe(*first.operation), name_ranks(ranks));
      verdict->proof = "the CUDA driver no longer answers the agent's polls";
      verdict->next_step =
          fmt::format("run nvidia-smi on {}; if that hangs too, the driver is stuck", first.rank->node);
      findings.verdicts.push_back(std::move(*verdict));
    }
    return;
  }
  const auto severity = severity_of(inquiry, first, since, ranks, Sign::none);
  if (severity <= Severity::info) return;
  const Kind kind = creates_communicator(first.operation->type) ? Kind::init_stuck : Kind::transport_stuck;
  Verdict verdict = verdict_on(inquiry, ends, kind, *severity, restarted(inquiry, since, ranks, Sign::weak));
  if (first.launch->in_call()) {
    word_in_call(inquiry, first, ranks, verdict);
  } else {
    word_running(inquiry, ranks, verdict);
  }
  findings.verdicts.push_back(std::move(verdict));
}

// Members have global numbers only in a communicator that spans the job.
std::vector<int> unseen_ranks(const Inquiry& inquiry, const Operation& operation) {
  const Members& members = inquiry.index.members(operation.comm);
  const int world_size = inquiry.job.info.world_size;
  if (world_size > kMostRanksListed || members.empty() || members.begin()->second.view->size != world_size)
    return {};
  if (lane_of(operation.type) == Lane::send || lane_of(operation.type) == Lane::recv) return {operation.peer};
  std::vector<int> ranks;
  for (int rank = 0; rank < world_size; ++rank) {
    const Rank* seen = find_rank(inquiry.job.ranks, rank);
    if (seen == nullptr || is_blind_to(*seen, operation)) ranks.push_back(rank);
  }
  return ranks;
}

}  // namespace

void judge_unseen(const Inquiry& inquiry, NodeId id, Findings& findings) {
  const Node& end = inquiry.graph[id];
  std::vector<int> seen;
  for (const auto& [number, member] : inquiry.index.members(end.operation->comm))
    seen.push_back(member.rank->rank);
  const Node& waiter = inquiry.graph[inquiry.graph[end.waiters.front()].waiters.front()];
  const Time arrival = last_arrival(inquiry.index, *waiter.rank, own_operation(waiter, end));
  auto verdict = unknown_verdict(inquiry, {id}, std::max(end.since, arrival), seen);
  if (!verdict) return;
  verdict->missing_ranks = unseen_ranks(inquiry, *end.operation);
  verdict->summary =
      fmt::format("{} waits for {}, which this node cannot see", describe(*end.operation),
                  verdict->missing_ranks.empty() ? "other members" : name_ranks(verdict->missing_ranks));
  verdict->proof = "no member on this node holds it up";
  verdict->next_step =
      "run ncclwatch status on the job's other nodes, and check that all its ranks load the agent";
  findings.verdicts.push_back(std::move(*verdict));
}

void find_stuck_transport(const Inquiry& inquiry, Findings& findings) {
  const WaitGraph& graph = inquiry.graph;
  NodeIds in_call = ends_of(graph, NodeKind::begin);
  std::erase_if(in_call, [&graph](NodeId id) { return !graph[id].launch->in_call(); });
  for (const NodeIds& ends : {ends_of(graph, NodeKind::finish), in_call}) {
    if (!ends.empty()) judge_arrived(inquiry, same_operation(graph, ends), findings);
  }
  if (const NodeIds unseen = ends_of(graph, NodeKind::unseen); !unseen.empty()) {
    judge_unseen(inquiry, unseen.front(), findings);
  }
}

}  // namespace ncclwatch::diagnose
