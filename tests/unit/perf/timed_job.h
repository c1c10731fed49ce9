#pragma once

#include <functional>
#include <vector>

#include "lib/perf/meter.h"
#include "lib/perf/summary.h"

namespace ncclwatch::test {

using namespace std::chrono_literals;

// Some work, and then a call that the rank waits for.
struct Act {
  Duration host{};
  Duration gpu{};
  int line = 1;
  model::OpType type = model::OpType::AllReduce;
  int group = 0;  // 0 is the world.
  int peer = -1;  // In the world. A send does not wait for its receive.
  std::uint64_t bytes = 1 << 20;
  Duration transfer = 500us;
};

// A job whose true times are known, as agents would show it: each with its own poller, and each node with its
// own clock. Only one launch in 32 has its exact length.
struct TimedJob {
  int ranks = 4;
  int ranks_per_node = 2;
  int steps = 100;
  std::vector<std::vector<int>> groups;  // From 1.
  std::function<std::vector<Act>(int rank, int step)> acts;
  bool is_replayed = false;
  bool has_timing = true;
  bool runs_ahead = false;  // Its hosts never wait for their GPUs.

  // Of the whole run.
  Duration length() const;
  // Each node's ranks with all their operations.
  std::vector<model::Job> nodes() const;
  // Each node's meter, after it has followed the run in snapshots.
  std::vector<perf::Meter> meters() const;
  std::vector<perf::Timings> timings() const;
  perf::Summary summary() const;
};

// The node as the collector shows it at `now`. It lists at most `most_new` operations that ended after
// `before`.
model::Job snapshot_of(const model::Job& node, Time before, Time now, std::size_t most_new = 1 << 20);

}  // namespace ncclwatch::test
