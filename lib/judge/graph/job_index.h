#pragma once

#include <boost/container/small_vector.hpp>
#include <boost/unordered/unordered_flat_map.hpp>
#include <map>
#include <memory_resource>
#include <span>
#include <vector>

#include "lib/judge/common.h"
#include "lib/judge/graph/lookups.h"

namespace ncclwatch::judge {

struct Member {
  int number = 0;  // Its rank in the communicator.
  const Rank* rank = nullptr;
  const Communicator* view = nullptr;
  bool has_graphs = false;  // It has captured operations of this communicator.
};

// How many of the operations in the channel's lane were replays, of whatever graph.
Position replays_in(const Communicator& view, const Channel& channel);

// The members that this snapshot shows, ascending by number.
using Members = std::span<const Member>;

const Member* find_member(Members members, int number);

// An unfinished call or group.
struct Launch {
  const Rank* rank = nullptr;
  std::span<const Operation> operations;
  // Unfinished launches that its stream or its communicators must get through first.
  boost::container::small_vector<const Launch*, 2> behind;
  // When it, or what it was queued behind, last moved.
  Time since;
  std::size_t number = 0;  // Among all of the job's unfinished launches.

  const Operation& first() const { return operations.front(); }
  bool in_call() const { return !first().returned_at; }
  // Its kernel can run, so only other ranks or the transport can hold it up.
  bool is_running() const {
    return behind.empty() && !in_call() && (first().started_at || !first().gpu_observed);
  }
};

// Look-ups into a job, which must outlive it.
class JobIndex {
 public:
  explicit JobIndex(const Job& job);
  JobIndex(const JobIndex&) = delete;
  JobIndex& operator=(const JobIndex&) = delete;

  const Job& job() const { return job_; }
  std::size_t place_of(const Rank& rank) const { return &rank - job_.ranks.data(); }
  bool spans_nodes() const { return spans_nodes_; }
  Members members(CommId comm) const;
  // The communicators that have failed or have an error on some member, ascending.
  const std::vector<CommId>& troubled() const { return troubled_; }
  // Those with positions of graphs, ascending.
  const std::vector<CommId>& replayed() const { return replayed_; }
  // Whether the members' calls match by their numbers. See mixed_forms.h.
  bool is_numbered_alike(CommId comm) const;
  // In launch order.
  std::span<const Launch> unfinished(const Rank& rank) const { return unfinished_[place_of(rank)]; }
  std::size_t unfinished_count() const { return unfinished_count_; }

  // The unfinished launch that one of the rank's listed operations is part of, or null.
  const Launch* launch_of(const Rank& rank, const Operation& operation) const;
  // From now on it is behind no other.
  void let_through(const Launch& launch);
  Lookups& lookups() const { return lookups_; }

  // The living ranks' launches that are behind no other and have not moved for `least`, oldest first.
  std::vector<const Launch*> stalled(Time now, Duration least) const;

 private:
  struct Entry {
    std::vector<Member> members;
    bool is_troubled = false;
    bool is_replayed = false;
    bool has_collectives = false;
    bool has_transfers = false;
    mutable std::optional<bool> is_mixed;  // Found when first asked for, which in a healthy job is never.
  };

  void add_memberships(const Rank& rank);
  void find_members();
  std::pmr::vector<Launch> find_unfinished(const Rank& rank);
  bool is_unfinished(const Operation& operation);

  const Job& job_;
  bool spans_nodes_ = false;
  boost::unordered_flat_map<CommId, Entry> communicators_;
  std::vector<CommId> troubled_;
  std::vector<CommId> replayed_;
  // How far all members have got; only for channels whose GPU cannot be seen.
  std::map<std::pair<CommId, Channel>, std::uint64_t> issued_by_all_;
  std::size_t unfinished_count_ = 0;
  std::pmr::monotonic_buffer_resource memory_;
  std::vector<std::pmr::vector<Launch>> unfinished_;  // In the order of the job's ranks.
  mutable Lookups lookups_;
};

// Hands `visit` the operations of `rank`, launch by launch.
template <typename Visit>
void for_each_launch(const Rank& rank, const Visit& visit) {
  const auto end = rank.operations.end();
  for (auto first = rank.operations.begin(), last = first; first != end; first = last) {
    while (last != end && last->launch == first->launch) ++last;
    visit(std::span<const Operation>(first, last));
  }
}

}  // namespace ncclwatch::judge
