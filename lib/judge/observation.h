#pragma once

#include "lib/model/ruling.h"

namespace ncclwatch::judge {

// What a job's leader has heard from its nodes, beside their ranks.
struct Hearing {
  std::string leader;
  int nodes = 0;           // Absent ones included.
  model::History history;  // The readings of their clocks.
  // One that a node found by itself. If it did not hang, it may be out of the other nodes' history by now.
  std::optional<model::Verdict> mismatch;
};

// All that is seen of one job at one moment: by one node, by all of them, or in their dumps.
struct Observation {
  const model::Job& job;
  const model::Policy& policy;
  Time now;
  Duration wall_offset{};
  bool is_acted_on = false;          // A hook or a kill has begun, so ranks may leave because of that.
  const Hearing* hearing = nullptr;  // Only for a leader.
  const model::Verdict* straggler = nullptr;

  Duration page_after() const { return page_after_for(policy, job.info.page_after); }
};

// Adds one node's view of a job to the whole. The ranks are left unsorted.
void add_view(model::Job& whole, model::Job view);

// No rank runs, and no node that may still have some has failed to answer.
bool has_ended_everywhere(const model::Job& job);

}  // namespace ncclwatch::judge
