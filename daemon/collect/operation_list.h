#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "lib/model/operation.h"

namespace ncclwatch::collect {

// An operation, and where its record is in the agent's memory.
struct OperationEntry {
  model::Operation operation;
  std::uint32_t communicator = 0;  // The communicator's serial.
  bool starts_launch = false;
  bool withdrawn = false;
  bool is_presumed_complete = false;  // Only because a later launch on its stream has started.
  // For an eager operation, how many replays had started when it was entered; for a replay, its own
  // number among them. It wraps around.
  std::uint32_t replay_order = 0;
  std::uint32_t site = 0;    // For a replay, its launch's first site.
  std::uint64_t ticket = 0;  // For an eager operation, until its record is final.
};

// One rank's operations, in launch order.
class OperationList {
 public:
  // Drops old finished operations that have been reported. Call it at the start of each read.
  void trim();
  // Call it at the end of each read. Later passes then skip the entries that the read has left final.
  void settle();

  OperationEntry& append(const OperationEntry& listed);

  // Puts replays among the eager operations, as near to where they ran as is known.
  void merge_replays(std::span<const OperationEntry> replays);

  // Call it after records were lost. The older operations would otherwise seem to have no gap after them.
  void forget_finished();
  // The same, if nothing is missing after the replay whose `replay_order` is `order`.
  void forget_finished_before_replay(std::uint32_t order);

  template <typename Predicate>
  void erase_if(const Predicate& predicate) {
    std::erase_if(entries_, predicate);
    settled_ = 0;
  }

  // The entries that may still change.
  std::span<OperationEntry> unsettled() { return std::span(entries_).subspan(settled_); }
  std::size_t size() const { return entries_.size(); }
  std::size_t settled() const { return settled_; }

  // What a snapshot lists. The settled operations come first.
  std::vector<model::Operation> operations() const;

 private:
  void forget_finished_before(std::size_t end);

  std::vector<OperationEntry> entries_;
  // The number of entries at the front, in whole launches, that can no longer change. A read skips them.
  std::size_t settled_ = 0;
  bool is_trimmed_ = true;  // The last `trim` left only settled entries, and none was added since.
  std::uint64_t launch_ = 0;
  std::uint64_t launch_before_read_ = 0;
};

}  // namespace ncclwatch::collect
