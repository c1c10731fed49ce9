#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>

#include "lib/perf/timings.h"

// The timings of several nodes, matched with each other. Times are in seconds.
namespace ncclwatch::perf {

// One rank's part in a pool.
struct Member {
  double launches = 0;
  double bytes = 0;
  double time = 0;
  // Where it makes most of these calls.
  const Series* series = nullptr;
  const Part* part = nullptr;
};

// The launches that NCCL matches with each other, wherever each rank makes them.
struct Pool {
  std::vector<const Series*> series;
  std::map<int, Member> members;  // By rank.
  // Of one launch. It is too long where the last rank was not seen.
  double transfer = 0;
  std::optional<double> timed_transfer;  // By the GPU's clock.
  bool is_sampled = false;
  bool has_long_waits = false;

  const Call& call() const { return series.front()->call; }
  double wait_of(const Member& member) const {
    return std::max(0.0, member.time - transfer * member.launches);
  }
};

struct StudiedRank {
  const RankTimes* times = nullptr;
  const std::string* node = nullptr;
  double span = 0;
  std::optional<int> pipeline;  // The same for ranks that are chained by one-way transfers.
};

// It points into the timings.
class Study {
 public:
  explicit Study(std::span<const Timings> nodes);

  const Group& group(model::CommId id) const;
  // With its caller if it has several, as a job's own wrapper around NCCL does. Empty if it is not known.
  std::string line(model::SiteId site) const;

  bool has_stages() const;

  double span = 0;  // Without `pause`.
  double pause = 0;
  double step = 0;
  std::map<int, StudiedRank> ranks;
  std::vector<Pool> pools;

 private:
  void measure_span();
  void add_pools(const std::vector<const Series*>& alike);
  void add_pool(std::vector<const Series*> series);
  void find_pipelines();

  std::map<model::CommId, const Group*> groups_;
  std::map<model::SiteId, const Line*> lines_;
  std::map<std::string_view, std::set<std::string_view>> callers_;  // Of each line.
};

// The upper one. There must be some.
inline double median(std::vector<double> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

}  // namespace ncclwatch::perf
