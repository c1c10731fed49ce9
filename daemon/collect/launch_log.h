#pragma once

#include <span>

#include "daemon/collect/brief_launches.h"
#include "daemon/collect/operation_list.h"
#include "lib/model/snapshot.h"

namespace ncclwatch::collect {

// One rank's launches in brief, long after they have left its OperationList.
class LaunchLog {
 public:
  // Call it after each read, with the entries that the read may have changed. It keeps `room` launches.
  void follow(std::span<const OperationEntry> entries, std::size_t room, Time now);

  // Call it after records were lost. A loop would otherwise seem to have had fewer rounds.
  void forget(std::span<const OperationEntry> entries);

  // Only a stall needs it, so it is made only once the rank rests or one of its launches is held up.
  const model::PastLaunches& past() const { return past_; }

 private:
  void add(std::span<const OperationEntry> entries, std::size_t room);
  void pack();

  BriefLaunches launches_;  // One for each number, up to `last_`.
  std::uint64_t last_ = 0;
  Time moved_at_;
  model::PastLaunches past_;
};

}  // namespace ncclwatch::collect
