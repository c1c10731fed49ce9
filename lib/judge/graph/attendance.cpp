#include "lib/judge/graph/attendance.h"

#include "lib/judge/activity.h"
#include "lib/judge/graph/signature.h"

namespace ncclwatch::judge {
namespace {

bool makes_its_own_communicator(OpType type) {
  return creates_communicator(type) && type != OpType::Split;
}

bool has_root(const Operation& operation) {
  return lane_of(operation.type) == Lane::collective && operation.peer >= 0;
}

// A teardown waits only for members that use this rank's proxy, and those are on its host.
bool may_hold_up(const Member& member, const Rank& rank, const Operation& operation) {
  return !is_teardown(operation.type) || host_of(*member.rank) == host_of(rank);
}

// The snapshot leaves out the newest launches of a host that is very far ahead.
bool is_beyond_the_listed(const JobIndex& index, const Rank& rank, CommId comm, const Channel& channel,
                          std::uint64_t seq) {
  const auto is_open = [](const Launch& launch) {
    return std::ranges::any_of(launch.operations, is_pending);
  };
  return std::ranges::any_of(index.unfinished(rank), is_open) &&
         index.lookups().first_from(rank, comm, channel, seq) == nullptr;
}

const Operation* listed_at(const JobIndex& index, const Rank& rank, CommId comm, const Channel& channel,
                           std::uint64_t seq) {
  const Operation* found = index.lookups().first_from(rank, comm, channel, seq);
  return found != nullptr && found->seq == seq ? found : nullptr;
}

const Launch* unfinished_launch_at(const JobIndex& index, const Rank& rank, CommId comm,
                                   const Channel& channel, std::uint64_t seq) {
  const Operation* own =
      index.unfinished(rank).empty() ? nullptr : listed_at(index, rank, comm, channel, seq);
  return own != nullptr ? index.launch_of(rank, *own) : nullptr;
}

// A rank that captured too many operations still shows the replays of those that it lists.
bool is_blind_at(const Rank& rank, const Communicator* view, const Channel& channel) {
  if (is_blind(rank)) return true;
  if (channel.graph_site == 0 || !is_blind_to_replays(rank)) return false;
  return has_gap(rank.gaps, GapKind::replays) || view == nullptr || find_position(*view, channel) == nullptr;
}

// A call that is being captured blocks only to connect, and any call on the communicator does that.
std::optional<Due> due_to_connect(const JobIndex& index, const Member& member, const Channel& channel) {
  const auto has_captured = [&channel](const Position& position) {
    return position.channel.lane == channel.lane && position.channel.key == channel.key &&
           position.channel.graph_site >= channel.graph_site;
  };
  const auto is_connecting = [&member](const Launch& launch) {
    return launch.in_call() && launch.first().comm == member.view->id &&
           lane_of(launch.first().type) != Lane::host_call;
  };
  if (index.lookups().has_left(*member.rank, member.view->id)) return Due{NodeKind::departed, member.rank};
  const bool has_come = std::ranges::any_of(index.unfinished(*member.rank), is_connecting) ||
                        std::ranges::any_of(member.view->positions, has_captured);
  if (has_come && !is_stopped(*member.rank)) return std::nullopt;
  return Due{NodeKind::host, member.rank};
}

// Where an operation stands among all of its lane, eager or replayed. That is how NCCL pairs them.
struct Place {
  std::uint64_t finished = 0;  // So many have, on its own rank.
  std::uint64_t number = 0;
};

// Only where graphs are in use, since a channel's own count is exact otherwise.
std::optional<Place> place_of(const JobIndex& index, const Rank& rank, const Operation& operation,
                              const Counterparts& all) {
  const Lane lane = all.channel.lane;
  const Communicator* view = index.lookups().view_of(rank, operation.comm);
  if ((lane != Lane::collective && !is_transfer(lane)) || view == nullptr || !operation.gpu_observed ||
      is_blind_to_replays(rank)) {
    return std::nullopt;
  }
  const bool is_eager = operation.graph_site == 0;
  if (is_eager && std::ranges::none_of(all.members, &Member::has_graphs)) return std::nullopt;
  const Channel channel = channel_of(operation);
  const std::uint64_t finished = index.lookups().finished_in(*view, channel);
  return Place{finished,
               is_eager ? finished - position_in(*view, channel).completed + operation.seq : finished + 1};
}

// A member may replay what this rank calls eagerly, or have captured it once more, and so number it
// otherwise.
std::optional<Due> due_by_total(const JobIndex& index, const Member& member, const Operation& operation,
                                const Channel& channel, const Place& place) {
  const Rank& rank = *member.rank;
  const std::uint64_t finished = index.lookups().finished_in(*member.view, channel);
  if (finished >= place.number) return std::nullopt;
  const bool has_left = index.lookups().has_left(rank, operation.comm);
  const Launch* first = nullptr;
  bool has_arrived = false;
  for (const Launch& launch : index.unfinished(rank)) {
    if (first != nullptr && !launch.is_running()) continue;
    const auto [count, has_alike] = index.lookups().share_of(launch.operations, channel, operation);
    if (count == 0) continue;
    if (first == nullptr || launch.is_running()) first = &launch;
    has_arrived |= launch.is_running() && finished + count >= place.number && has_alike;
  }
  if (rank.exited_at || (has_left && first == nullptr)) return Due{NodeKind::departed, &rank};
  if (has_arrived) return std::nullopt;
  if (first != nullptr && !first->is_running()) return Due{NodeKind::begin, &rank, first};
  return Due{NodeKind::host, &rank};
}

// Without numbers, this is all that is known: a communicator runs one launch at a time.
std::optional<Due> due_by_presence(const JobIndex& index, const Member& member, NodeKind kind,
                                   const Operation& operation) {
  const Rank& rank = *member.rank;
  const std::span<const Launch> launches = index.unfinished(rank);
  const auto launch = std::ranges::find_if(launches, [&operation](const Launch& each) {
    return std::ranges::count(each.operations, operation.comm, &Operation::comm) > 0;
  });
  if (launch == launches.end() || rank.exited_at) {
    if (!index.lookups().has_left(rank, operation.comm)) return Due{NodeKind::host, &rank};
    const bool may_be_through = !needs_all_members(operation.type) && has_finished_all(rank);
    return may_be_through ? std::nullopt : std::optional(Due{NodeKind::departed, &rank});
  }
  if (kind == NodeKind::handshake || launch->is_running()) return std::nullopt;
  return Due{NodeKind::begin, &rank, &*launch};
}

bool numbers_it_alike(const JobIndex& index, const Member& member, const Operation& operation,
                      const Channel& channel, const Place& place) {
  const Launch* launch = unfinished_launch_at(index, *member.rank, operation.comm, channel, operation.seq);
  return launch != nullptr && launch->is_running() &&
         index.lookups().finished_in(*member.view, channel) == place.finished;
}

std::optional<Due> due_by_number(const JobIndex& index, const Member& member, NodeKind kind,
                                 const Operation& operation, const Channel& channel) {
  const Rank& rank = *member.rank;
  const Due host{NodeKind::host, &rank};
  const Due departed{NodeKind::departed, &rank};
  const Position position = position_in(*member.view, channel);
  const bool issued = position.issued >= operation.seq || makes_its_own_communicator(operation.type);
  if (!issued) return index.lookups().has_left(rank, operation.comm) ? departed : host;

  const Launch* launch = unfinished_launch_at(index, rank, operation.comm, channel, operation.seq);
  if (launch == nullptr) {
    const bool is_done = position.completed >= operation.seq ||
                         !is_beyond_the_listed(index, rank, operation.comm, channel, operation.seq);
    if (is_done || kind == NodeKind::handshake) return std::nullopt;
    return rank.exited_at ? departed : host;
  }
  if (rank.exited_at) return departed;
  if (kind == NodeKind::handshake) return is_stopped(rank) ? std::optional(host) : std::nullopt;
  if (launch->is_running()) return std::nullopt;
  return Due{NodeKind::begin, &rank, launch};
}

std::optional<Due> due_from(const JobIndex& index, const Member& member, NodeKind kind,
                            const Operation& operation, const Channel& channel,
                            const std::optional<Place>& place) {
  const Rank& rank = *member.rank;
  const Due host{NodeKind::host, &rank};
  const Due departed{NodeKind::departed, &rank};
  const bool has_left = index.lookups().has_left(rank, operation.comm);
  if (!has_left && is_blind_at(rank, member.view, channel)) return Due{NodeKind::unseen};
  if (is_teardown(operation.type)) return has_left ? std::nullopt : std::optional(host);
  if (operation.type == OpType::WaitSignal) return has_left ? departed : host;
  if (kind == NodeKind::handshake && operation.graph_site != 0) return due_to_connect(index, member, channel);

  if (member.view->state == CommState::aborted || member.view->state == CommState::failed) return departed;
  if (channel.lane != Lane::host_call && !index.is_numbered_alike(operation.comm))
    return due_by_presence(index, member, kind, operation);
  if (place && !is_blind_to_replays(rank) && !numbers_it_alike(index, member, operation, channel, *place))
    return due_by_total(index, member, operation, channel, *place);

  return due_by_number(index, member, kind, operation, channel);
}

void await_joining(const Rank& rank, CommId comm, std::vector<Due>& dues) {
  if (find_communicator(rank, comm) != nullptr || may_have_unseen_communicators(rank)) return;
  dues.push_back({rank.exited_at ? NodeKind::departed : NodeKind::host, &rank});
}

// Gives false if no member has said which ranks the shrink leaves out.
bool add_survivors(const JobIndex& index, CommId comm, std::vector<Due>& dues) {
  const Members joined = index.members(comm);
  const auto telling =
      std::ranges::find_if(joined, [](const Member& each) { return each.view->parent.has_value(); });
  if (telling == joined.end()) return false;
  for (const Member& member : index.members(*telling->view->parent)) {
    if (!std::ranges::binary_search(telling->view->excluded, member.number))
      await_joining(*member.rank, comm, dues);
  }
  return true;
}

// A rank that has not called Init has not said which communicator it is due in. It is known only
// if the communicator needs every rank that is not in it yet.
void add_joiners(const JobIndex& index, CommId comm, int absent, std::vector<Due>& dues) {
  if (add_survivors(index, comm, dues)) return;
  const Job& job = index.job();
  const int job_size = std::max(job.info.world_size, static_cast<int>(job.ranks.size()));
  if (absent < job_size - static_cast<int>(index.members(comm).size())) {
    dues.push_back({NodeKind::joining});
    return;
  }
  for (const Rank& rank : job.ranks) await_joining(rank, comm, dues);
}

}  // namespace

int host_of(const Rank& rank) {
  return static_cast<int>(rank.host != 0 ? rank.host : std::hash<std::string>()(rank.node));
}

bool is_blind_to(const Rank& rank, const Operation& operation) {
  // The other end of a transfer counts it in another channel.
  const bool is_shared = operation.graph_site != 0 && lane_of(operation.type) == Lane::collective;
  return is_blind_at(rank, is_shared ? find_communicator(rank, operation.comm) : nullptr,
                     channel_of(operation));
}

std::optional<Time> departure_from(const Rank& rank, CommId comm) {
  // Any of its views may stand for it as a member, if it lists the communicator more than once.
  const auto left = std::ranges::find_if(rank.communicators, [comm](const Communicator& view) {
    return view.id == comm && view.state != CommState::creating && view.state != CommState::ready;
  });
  return left != rank.communicators.end() ? left->left_at.value_or(rank.last_progress_at) : rank.exited_at;
}

Counterparts counterparts_of(const JobIndex& index, const Rank& rank, const Operation& operation) {
  Counterparts found{.channel = channel_of(operation)};
  const Communicator* own = index.lookups().view_of(rank, operation.comm);
  const Lane lane = found.channel.lane;
  if (own == nullptr || has_trait(operation.type, proto::kNeedsNobody)) return found;
  // A later release's operation may be waiting for anyone.
  if (lane == Lane::unknown) {
    found.unseen = 1;
    return found;
  }

  const Members members = index.members(operation.comm);
  if (lane == Lane::collective || lane == Lane::host_call) {
    found.members = members;
    if (!is_teardown(operation.type)) found.unseen = own->size - static_cast<int>(members.size());
    return found;
  }
  found.channel.lane = lane == Lane::send ? Lane::recv : Lane::send;
  found.channel.key = own->rank;
  if (const Member* peer = find_member(members, operation.peer)) {
    found.members = {peer, 1};
  } else {
    found.unseen = 1;
  }
  return found;
}

Time last_arrival(const JobIndex& index, const Rank& rank, const Operation& operation, bool root_only) {
  if (root_only && !has_root(operation)) return Time::min();
  const Counterparts counterparts = counterparts_of(index, rank, operation);
  Time latest = Time::min();
  for (const Member& member : counterparts.members) {
    if ((root_only && member.number != operation.peer) || !may_hold_up(member, rank, operation)) continue;
    if (is_teardown(operation.type))
      latest = std::max(latest, departure_from(*member.rank, operation.comm).value_or(latest));
    const Operation* theirs =
        listed_at(index, *member.rank, operation.comm, counterparts.channel, operation.seq);
    if (theirs == nullptr) continue;
    // One that finished may have been held back, by its communicator, until just before.
    latest = std::max({latest, theirs->entered_at, theirs->returned_at.value_or(latest),
                       theirs->started_at.value_or(latest), theirs->completed_at.value_or(latest)});
  }
  return latest;
}

std::vector<Due> dues_for(const JobIndex& index, NodeKind kind, const Rank& rank,
                          const Operation& operation) {
  const Counterparts counterparts = counterparts_of(index, rank, operation);
  std::vector<Due> dues;
  std::vector<Due> left_while_waiting;
  const auto place =
      kind == NodeKind::meeting ? place_of(index, rank, operation, counterparts) : std::nullopt;
  for (const Member& member : counterparts.members) {
    if (!may_hold_up(member, rank, operation)) continue;
    const std::optional<Due> due = due_from(index, member, kind, operation, counterparts.channel, place);
    if (!due) continue;
    // Until the root arrives, no other member is sure to be needed.
    if (has_root(operation) && member.number == operation.peer) return {*due};
    const bool had_issued = position_in(*member.view, counterparts.channel).issued >= operation.seq &&
                            member.view->state != CommState::failed;
    (due->kind == NodeKind::departed && had_issued ? left_while_waiting : dues).push_back(*due);
  }
  // While others have yet to arrive, one that left after issuing the operation was only a waiter.
  if (dues.empty()) dues = left_while_waiting;
  if (has_root(operation) && find_member(index.members(operation.comm), operation.peer) == nullptr) {
    return {{NodeKind::unseen}};
  }
  if (counterparts.unseen > 0 && makes_its_own_communicator(operation.type)) {
    add_joiners(index, operation.comm, counterparts.unseen, dues);
  }
  if (counterparts.unseen > 0 && dues.empty()) dues.push_back({NodeKind::unseen});
  return dues;
}

Approach approach_to(const JobIndex& index, const Rank& rank, const Operation& operation, bool with_queued) {
  const Counterparts counterparts = counterparts_of(index, rank, operation);
  const auto place = place_of(index, rank, operation, counterparts);
  Approach approach{.ranks = static_cast<int>(counterparts.members.size())};
  if (is_transfer(operation.type) && approach.ranks == 1 && counterparts.members[0].rank != &rank)
    ++approach.ranks;
  std::vector<Due>& dues = approach.dues;
  bool has_unseen = counterparts.unseen > 0;
  bool has_any_arrived = false;
  for (const Member& member : counterparts.members) {
    const auto due = due_from(index, member, NodeKind::meeting, operation, counterparts.channel, place);
    has_any_arrived |= !due;
    if (!due) continue;
    has_unseen |= due->kind == NodeKind::unseen;
    if (due->launch != nullptr) approach.since = std::max(approach.since, due->launch->since);
    const bool is_queued = due->launch != nullptr && may_wait_for_own(index, *due->launch);
    if (due->kind == NodeKind::host || due->kind == NodeKind::departed || (is_queued && with_queued))
      dues.push_back(*due);
  }
  if (dues.empty() && has_unseen && !has_any_arrived) dues.push_back({NodeKind::unseen});
  if (dues.empty()) approach.since = std::max(approach.since, last_arrival(index, rank, operation));
  return approach;
}

bool may_wait_for_own(const JobIndex& index, const Launch& launch) {
  return launch.in_call() || &launch != &index.unfinished(*launch.rank).front();
}

bool only_gives(const Rank& rank, const Operation& operation) {
  if (!has_root(operation)) return operation.type == OpType::Send;
  const Communicator* view = find_communicator(rank, operation.comm);
  const bool flows_from_root = operation.type == OpType::Broadcast || operation.type == OpType::Scatter;
  return view != nullptr && flows_from_root == (view->rank == operation.peer);
}

}  // namespace ncclwatch::judge
