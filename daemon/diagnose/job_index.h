#pragma once

#include <map>
#include <span>
#include <tuple>
#include <vector>

#include "daemon/diagnose/common.h"

namespace ncclwatch::diagnose {

struct Member {
  const Rank* rank = nullptr;
  const Communicator* view = nullptr;
};

// The members that this snapshot shows, by their rank in the communicator.
using Members = std::map<int, Member>;

// An unfinished call or group.
struct Launch {
  const Rank* rank = nullptr;
  std::span<const Operation> operations;
  // Unfinished launches that its stream or its communicators must get through first.
  std::vector<const Launch*> behind;
  // When it, or what it was queued behind, last moved.
  Time since;

  const Operation& first() const { return operations.front(); }
  bool in_call() const { return !first().returned_at && first().graph_site == 0; }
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
  const std::map<CommId, Members>& communicators() const { return communicators_; }
  const Members& members(CommId comm) const;
  // In launch order.
  const std::vector<Launch>& unfinished(const Rank& rank) const;

  // The living ranks' launches that are behind no other and have not moved for `least`, oldest first.
  std::vector<const Launch*> stalled(Time now, Duration least) const;

 private:
  std::vector<Launch> find_unfinished(const Rank& rank) const;
  bool is_unfinished(const Operation& operation) const;

  const Job& job_;
  std::map<CommId, Members> communicators_;
  std::vector<std::vector<Launch>> unfinished_;  // In the order of the job's ranks.
};

// The operations of `rank`, launch by launch.
std::vector<std::span<const Operation>> launches_of(const Rank& rank);

// None of its members can finish before all have started.
bool needs_all_members(OpType type);

}  // namespace ncclwatch::diagnose
