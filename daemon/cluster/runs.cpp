#include "daemon/cluster/runs.h"

#include <algorithm>
#include <set>

namespace ncclwatch::cluster {
namespace {

using namespace model;

const Communicator* world_of(const Rank& rank, int world_size) {
  for (const Communicator& view : rank.communicators) {
    const bool was_made = view.state != CommState::creating && view.state != CommState::failed;
    if (view.size == world_size && was_made) return &view;
  }
  return nullptr;
}

}  // namespace

const Communicator* world_of(const Job& job) {
  for (const Rank& rank : job.ranks) {
    if (const Communicator* world = world_of(rank, job.info.world_size)) return world;
  }
  return nullptr;
}

// Ranks that had joined their whole job share a communicator with every living rank of the same run.
bool drop_leftovers(Job& job) {
  std::set<std::string> nodes;
  for (const Rank& rank : job.ranks) {
    if (rank.exited_at && world_of(rank, job.info.world_size) != nullptr) nodes.insert(rank.node);
  }
  if (nodes.empty() || has_ended(job)) return false;

  std::set<CommId> of_the_living;
  for (const Rank& rank : job.ranks) {
    if (rank.exited_at) continue;
    for (const Communicator& view : rank.communicators) of_the_living.insert(view.id);
  }
  const auto is_shared = [&](const Communicator& view) { return of_the_living.contains(view.id); };
  for (const Rank& rank : job.ranks) {
    if (!rank.exited_at || std::ranges::any_of(rank.communicators, is_shared)) nodes.erase(rank.node);
  }
  return std::erase_if(job.ranks, [&nodes](const Rank& rank) { return nodes.contains(rank.node); }) > 0;
}

}  // namespace ncclwatch::cluster
