#include "daemon/diagnose/graph_search.h"

#include <deque>
#include <set>

namespace ncclwatch::diagnose {
namespace {

// Without recursion, since a host far ahead of its GPU makes paths of thousands of nodes.
NodeIds in_post_order(const WaitGraph& graph, Certainty least) {
  NodeIds order;
  std::vector<bool> seen(graph.size());
  for (NodeId root = 0; root < graph.size(); ++root) {
    if (seen[root]) continue;
    seen[root] = true;
    for (std::vector<std::pair<NodeId, std::size_t>> path{{root, 0}}; !path.empty();) {
      auto& [id, next_edge] = path.back();
      if (next_edge == graph[id].edges.size()) {
        order.push_back(id);
        path.pop_back();
      } else if (const Edge edge = graph[id].edges[next_edge++]; edge.certainty >= least && !seen[edge.to]) {
        seen[edge.to] = true;
        path.emplace_back(edge.to, 0);
      }
    }
  }
  return order;
}

}  // namespace

bool is_meeting(const Node& node) {
  return node.kind == NodeKind::meeting || node.kind == NodeKind::handshake;
}

const Operation& own_operation(const Node& waiter, const Node& meeting) {
  const Operation& shared = *meeting.operation;
  for (const Operation& own : waiter.launch->operations) {
    if (own.comm == shared.comm && own.seq == shared.seq && channel_of(own) == channel_of(shared)) return own;
  }
  return *waiter.operation;
}

NodeIds ends_of(const WaitGraph& graph, NodeKind kind) {
  NodeIds ends;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].kind == kind && graph[id].edges.empty()) ends.push_back(id);
  }
  std::ranges::stable_sort(ends, {}, [&graph](NodeId id) { return graph[id].since; });
  return ends;
}

NodeIds foremost_launches(const WaitGraph& graph) {
  NodeIds launches;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].kind == NodeKind::finish && graph[id].launch->behind.empty()) launches.push_back(id);
  }
  return launches;
}

// Kosaraju's algorithm.
std::vector<NodeIds> find_knots(const WaitGraph& graph, Certainty least) {
  std::vector<NodeIds> reversed(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (const Edge& edge : graph[id].edges) {
      if (edge.certainty >= least) reversed[edge.to].push_back(id);
    }
  }
  std::vector<NodeIds> knots;
  std::vector<bool> placed(graph.size());
  for (NodeIds order = in_post_order(graph, least); !order.empty(); order.pop_back()) {
    if (placed[order.back()]) continue;
    placed[order.back()] = true;
    NodeIds knot{order.back()};
    for (std::size_t next = 0; next < knot.size(); ++next) {
      for (const NodeId id : reversed[knot[next]]) {
        if (!placed[id]) knot.push_back(id);
        placed[id] = true;
      }
    }
    std::ranges::sort(knot);
    if (knot.size() > 1) knots.push_back(std::move(knot));
  }
  return knots;
}

NodeIds cycle_through(const WaitGraph& graph, const NodeIds& knot, NodeId start, Certainty least) {
  std::map<NodeId, NodeId> reached_from;
  for (std::deque<NodeId> queue{start}; !reached_from.contains(start); queue.pop_front()) {
    for (const Edge& edge : graph[queue.front()].edges) {
      if (edge.certainty >= least && std::ranges::binary_search(knot, edge.to) &&
          reached_from.emplace(edge.to, queue.front()).second) {
        queue.push_back(edge.to);
      }
    }
  }
  NodeIds cycle{reached_from.at(start)};
  while (cycle.back() != start) cycle.push_back(reached_from.at(cycle.back()));
  std::ranges::reverse(cycle);
  return cycle;
}

std::vector<Party> parties_waiting_for(const WaitGraph& graph, const NodeIds& ends) {
  std::vector<Party> parties;
  std::map<std::tuple<CommId, Channel, std::uint64_t, OpType, std::uint64_t>, std::size_t> party_in;
  std::set<const Rank*> listed;
  const auto list = [&](const Rank* rank, const Operation& operation) {
    if (!listed.insert(rank).second) return;
    const auto [entry, is_new] = party_in.try_emplace(
        {operation.comm, channel_of(operation), operation.seq, operation.type, operation.count},
        parties.size());
    if (is_new) parties.push_back({.operation = operation});
    parties[entry->second].ranks.push_back(rank->rank);
  };

  for (const NodeId id : ends) {
    if (graph[id].kind == NodeKind::finish) list(graph[id].rank, *graph[id].operation);
  }
  std::set<NodeId> seen(ends.begin(), ends.end());
  for (std::deque<NodeId> queue(ends.begin(), ends.end()); !queue.empty(); queue.pop_front()) {
    const Node& awaited = graph[queue.front()];
    for (const NodeId id : awaited.waiters) {
      const Node& waiter = graph[id];
      if (is_meeting(awaited)) {
        list(waiter.rank, own_operation(waiter, awaited));
      } else if (waiter.kind == NodeKind::finish && waiter.launch->behind.empty()) {
        list(waiter.rank, *waiter.operation);
      }
      if (seen.insert(id).second) queue.push_back(id);
    }
  }
  for (Party& party : parties) std::ranges::sort(party.ranks);
  return parties;
}

}  // namespace ncclwatch::diagnose
