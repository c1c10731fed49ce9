#pragma once

#include "lib/judge/graph/wait_graph.h"

// Who has yet to arrive at an operation.
namespace ncclwatch::judge {

// Equal for ranks that NCCL puts on one host.
int host_of(const Rank& rank);

// Its agent would not show it issuing such an operation.
bool is_blind_to(const Rank& rank, const Operation& operation);

// When the rank exited or gave up the communicator, if it did.
std::optional<Time> departure_from(const Rank& rank, CommId comm);

struct Counterparts {
  Members members;
  Channel channel;  // Where they count the matching operation.
  int unseen = 0;   // Further members, which the snapshot does not show.
};

// The members that `operation` of `rank` depends on.
Counterparts counterparts_of(const JobIndex& index, const Rank& rank, const Operation& operation);

// When the last of its counterparts, or with `root_only` its root, reached `operation`. However long
// a rank has waited for them, the operation itself has been stuck only since then.
Time last_arrival(const JobIndex& index, const Rank& rank, const Operation& operation,
                  bool root_only = false);

// What one member still has to do, as the node that will stand for it.
struct Due {
  NodeKind kind;
  const Rank* rank = nullptr;
  const Launch* launch = nullptr;
};

// For a `meeting` or a `handshake`. Empty once all have arrived.
std::vector<Due> dues_for(const JobIndex& index, NodeKind kind, const Rank& rank, const Operation& operation);

// How the members stand to an operation whose launch has not started.
struct Approach {
  // Those that have not issued it; `with_queued`, also those that may have it behind other NCCL work.
  std::vector<Due> dues;
  Time since = Time::min();  // When the last of them came nearer.
  int ranks = 0;             // In sight, with this one.
};
Approach approach_to(const JobIndex& index, const Rank& rank, const Operation& operation, bool with_queued);

// It is still in its call, or its rank has an earlier launch unfinished.
bool may_wait_for_own(const JobIndex& index, const Launch& launch);

// Its data may go into a buffer, so it can finish before the other end has come.
bool only_gives(const Rank& rank, const Operation& operation);

}  // namespace ncclwatch::judge
