#include "daemon/diagnose/wait_graph.h"

#include <deque>
#include <utility>

#include "daemon/diagnose/activity.h"
#include "daemon/diagnose/attendance.h"

namespace ncclwatch::diagnose {
namespace {

class Builder {
 public:
  Builder(const JobIndex& index, Time now) : index_(index), now_(now), attendance_(index) {}

  WaitGraph build(const std::vector<const Launch*>& stalled) {
    std::vector<NodeId> sources;
    sources.reserve(stalled.size());
    for (const Launch* launch : stalled) sources.push_back(launch_node(NodeKind::finish, *launch));
    // Expanding a node appends those that it leads to.
    for (NodeId id = 0; id < graph_.size(); ++id) expand(id);
    follow_partners();
    date_waits(sources);
    return std::move(graph_);
  }

 private:
  struct Meeting {
    NodeId node = 0;
    bool open = false;
    Time root_arrived;  // Only from then are the other members awaited.
    std::vector<NodeId> arrived;
  };

  NodeId add(Node node) {
    graph_.push_back(std::move(node));
    return graph_.size() - 1;
  }

  NodeId launch_node(NodeKind kind, const Launch& launch) {
    const auto [entry, is_new] = nodes_.try_emplace({kind, &launch}, graph_.size());
    if (is_new) add({kind, launch.rank, &launch, &launch.first(), launch.since});
    return entry->second;
  }

  void link(NodeId from, NodeId to, Certainty certainty) {
    graph_[from].edges.push_back({to, certainty});
    graph_[to].waiters.push_back(from);
  }

  void link(NodeId from, const Due& due) {
    if (due.launch != nullptr) {
      link(from, launch_node(due.kind, *due.launch), Certainty::firm);
      return;
    }
    const void* identity = due.rank != nullptr ? static_cast<const void*>(due.rank) : graph_[from].operation;
    const auto [entry, is_new] = nodes_.try_emplace({due.kind, identity}, graph_.size());
    if (is_new) add({.kind = due.kind, .rank = due.rank});
    link(from, entry->second, Certainty::firm);
  }

  void expand(NodeId id) {
    const NodeKind kind = graph_[id].kind;
    const Launch* launch = graph_[id].launch;
    if (kind == NodeKind::host) expand_host(id, *graph_[id].rank);
    if (kind == NodeKind::finish) expand_finish(id, *launch);
    if (kind == NodeKind::begin) expand_begin(id, *launch);
    // A stopped process neither launches nor moves data, and its poller tells nothing.
    if (launch != nullptr && graph_[id].edges.empty() && is_stopped(*launch->rank)) {
      link(id, Due{NodeKind::host, launch->rank});
    }
  }

  void expand_finish(NodeId id, const Launch& launch) {
    if (!launch.is_running()) {
      link(id, launch_node(NodeKind::begin, launch), Certainty::firm);
      return;
    }
    for (const Operation& operation : launch.operations) meet(NodeKind::meeting, id, operation);
  }

  void expand_begin(NodeId id, const Launch& launch) {
    for (const Launch* earlier : launch.behind) {
      link(id, launch_node(NodeKind::finish, *earlier), Certainty::firm);
    }
    if (launch.in_call()) {
      for (const Operation& operation : launch.operations) meet(NodeKind::handshake, id, operation);
    }
    if (graph_[id].edges.empty()) presume(id, *launch.rank, &launch);
  }

  void expand_host(NodeId id, const Rank& rank) {
    const auto progress = last_own_progress(rank);
    if (!is_stopped(rank) && !(progress && now_ - *progress < kConfirm)) presume(id, rank, nullptr);
  }

  // The agent sees no stream or event synchronisation. So a rank that is doing nothing else is
  // presumed to wait for its own earlier launches; otherwise every victim would look stuck.
  void presume(NodeId id, const Rank& rank, const Launch* before) {
    if (occupation_of(rank).sign != Sign::none) return;
    std::vector<const Launch*> candidates;
    for (const Launch& launch : index_.unfinished(rank)) {
      if (before == nullptr && launch.in_call() && launch.first().thread == rank.pid) {
        candidates = {&launch};
        break;
      }
      const bool is_earlier = before == nullptr || &launch < before || launch.first().graph_site != 0;
      if (is_earlier && &launch != before && launch.behind.empty() && now_ - launch.since >= kConfirm) {
        candidates.push_back(&launch);
      }
    }
    for (const Launch* launch : candidates) {
      link(id, launch_node(NodeKind::finish, *launch),
           candidates.size() == 1 ? Certainty::presumed : Certainty::one_of_several);
    }
  }

  void meet(NodeKind kind, NodeId waiter, const Operation& operation) {
    const Rank& rank = *graph_[waiter].rank;
    const Lane lane = lane_of(operation.type);
    // The two ends of a transfer share a meeting, named for the sender's channel.
    const Communicator* view = find_communicator(rank, operation.comm);
    const int own = view != nullptr ? view->rank : -1;
    Channel channel = channel_of(operation);
    int sender = lane == Lane::send || lane == Lane::one_sided ? own : -1;
    if (lane == Lane::recv) {
      sender = operation.peer;
      channel = {Lane::send, own, operation.graph_site};
    }

    const auto [entry, is_new] =
        meetings_.try_emplace({kind, operation.comm, channel, sender, operation.seq});
    Meeting& meeting = entry->second;
    if (is_new) {
      const std::vector<Due> dues = attendance_.dues_for(kind, rank, operation);
      meeting.open = !dues.empty();
      if (meeting.open) meeting.node = add({kind, nullptr, nullptr, &operation, Time::max()});
      meeting.root_arrived = last_arrival(index_, rank, operation, true);
      for (const Due& due : dues) link(meeting.node, due);
    }
    if (meeting.open) {
      const Time since = std::max(graph_[waiter].since, meeting.root_arrived);
      graph_[meeting.node].since = std::min(graph_[meeting.node].since, since);
      link(waiter, meeting.node, kind == NodeKind::meeting ? Certainty::firm : Certainty::presumed);
    } else if (kind == NodeKind::meeting) {
      meeting.arrived.push_back(waiter);
    }
  }

  // A group finishes as a whole, so a launch whose partners have all arrived may still be held up by
  // what a partner's group waits for. That is no fault of the transport.
  void follow_partners() {
    std::multimap<NodeId, Meeting*> meetings_of;
    for (auto& [key, meeting] : meetings_) {
      for (const NodeId id : meeting.arrived) meetings_of.emplace(id, &meeting);
    }
    std::deque<NodeId> held_up;
    for (const auto& [id, meeting] : meetings_of) {
      if (!graph_[id].edges.empty()) held_up.push_back(id);
    }
    for (; !held_up.empty(); held_up.pop_front()) {
      const auto [first, last] = meetings_of.equal_range(held_up.front());
      for (auto entry = first; entry != last; ++entry) {
        for (const NodeId partner : std::exchange(entry->second->arrived, {})) {
          if (!graph_[partner].edges.empty()) continue;
          link(partner, held_up.front(), Certainty::one_of_several);
          held_up.push_back(partner);
        }
      }
    }
  }

  void date_waits(const std::vector<NodeId>& oldest_first) {
    for (Node& node : graph_) {
      if (node.operation != nullptr) continue;
      const NodeId earliest =
          std::ranges::min(node.waiters, {}, [this](NodeId id) { return graph_[id].since; });
      node.operation = graph_[earliest].operation;
      node.since = graph_[earliest].since;
    }
    std::vector<bool> dated(graph_.size());
    for (const NodeId source : oldest_first) {
      for (std::vector<NodeId> stack{source}; !stack.empty();) {
        const NodeId id = stack.back();
        stack.pop_back();
        if (dated[id]) continue;
        dated[id] = true;
        graph_[id].waited_since = graph_[source].since;
        for (const Edge& edge : graph_[id].edges) stack.push_back(edge.to);
      }
    }
  }

  const JobIndex& index_;
  Time now_;
  Attendance attendance_;
  WaitGraph graph_;
  std::map<std::pair<NodeKind, const void*>, NodeId> nodes_;
  std::map<std::tuple<NodeKind, CommId, Channel, int, std::uint64_t>, Meeting> meetings_;
};

}  // namespace

WaitGraph build_wait_graph(const JobIndex& index, const std::vector<const Launch*>& stalled, Time now) {
  return stalled.empty() ? WaitGraph() : Builder(index, now).build(stalled);
}

}  // namespace ncclwatch::diagnose
