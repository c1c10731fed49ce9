#pragma once

#include <optional>
#include <span>

#include "lib/perf/timings.h"

// The last rank to arrive waits for nobody, so the shortest of a launch's lengths is its transfer. To compare
// them, all members must keep the same few launches without asking each other. They do so by priority
// sampling: a launch's chance goes by a hash of its position, and by the interval before it, which bounds its
// wait and is the same for all.
namespace ncclwatch::perf {

std::uint32_t sample_id(std::uint64_t seq, std::uint32_t graph_site);

// Keeps the `count` with the highest priority.
void keep_best(std::vector<Sample>& samples, std::size_t count);

// Makes one of those that have the same id, and keeps it if `ranks` ranks have seen it.
void join(std::vector<Sample>& samples, std::size_t ranks);

// The share of the launches' time that was transfer, counting only waits of `least` or more. Nothing if there
// are too few.
std::optional<double> transfer_share(std::span<const Sample> samples, Duration least);

// In seconds. Nothing if there are too few.
std::optional<double> median_transfer(std::span<const Sample> samples);

// The best of those that it is offered.
class Sampler {
 public:
  static constexpr std::size_t kRoom = 24;

  void offer(const Sample& sample);
  const std::vector<Sample>& samples() const { return samples_; }

 private:
  std::vector<Sample> samples_;  // A heap, with the worst first.
};

}  // namespace ncclwatch::perf
