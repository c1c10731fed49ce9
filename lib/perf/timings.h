#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "lib/model/operation.h"

// What one node has measured of a job's recent launches. It holds only lengths of time, so those of several
// nodes can be put together whatever their clocks say.
namespace ncclwatch::perf {

// Launches that ask for nearly the same thing from one place. A group of operations is one launch.
struct Call {
  model::CommId comm{};
  model::OpType type = model::OpType::AllReduce;
  bool is_two_way = false;  // It both sends and receives.
  // The ends of a transfer, within the communicator. -1 for a collective, or if there are several peers.
  int from = -1;
  int to = -1;
  int size_class = 0;  // The number of bits in its size.
  model::SiteId site = 0;

  auto operator<=>(const Call&) const = default;
};
BOOST_DESCRIBE_STRUCT(Call, (), (comm, type, is_two_way, from, to, size_class, site))

// One launch, as some of its members saw it.
struct Sample {
  std::uint32_t id = 0;  // A hash of its position, and so equal on all members.
  Duration interval{};   // Since the launch before it ended.
  Duration shortest{};
  Duration total{};
  int ranks = 1;
};
BOOST_DESCRIBE_STRUCT(Sample, (), (id, interval, shortest, total, ranks))

// One rank's launches of one call.
struct Part {
  int rank = 0;
  std::uint64_t launches = 0;
  std::uint64_t bytes = 0;
  Duration time{};  // On the GPU, without its pause.
  model::SiteId after =
      0;  // Where the rank was last in NCCL, before most of the time that it took to get here.
};
BOOST_DESCRIBE_STRUCT(Part, (), (rank, launches, bytes, time, after))

struct Series {
  Call call;
  std::vector<Part> parts;
  std::vector<Sample> polled;  // From among all its launches.
  std::vector<Sample> timed;   // From among those that the GPU timed.
};
BOOST_DESCRIBE_STRUCT(Series, (), (call, parts, polled, timed))

struct RankTimes {
  int rank = 0;
  Duration span{};
  Duration in_nccl{};  // Without `pause`.
  // One long wait is no habit. So a call's longest launch counts only as its second longest, and this is the
  // rest.
  Duration pause{};
  Duration rest{};          // Likewise of its longest time between two launches.
  Duration margin{};        // By this much `in_nccl` may depend on where the span happens to begin and end.
  Duration behind_gpu{};    // Outside NCCL, its host was ahead of its GPU, or waited for it.
  bool hides_host = false;  // It replays graphs, and is not seen to wait for them.
  Duration step{};
};
BOOST_DESCRIBE_STRUCT(RankTimes, (), (rank, span, in_nccl, pause, rest, margin, behind_gpu, hides_host, step))

struct Group {
  model::CommId id{};
  std::string name;
  int size = 0;
};
BOOST_DESCRIBE_STRUCT(Group, (), (id, name, size))

struct Line {
  model::SiteId site = 0;
  std::string name;    // "train.py:40" or "the backward pass".
  std::string caller;  // The user's next line outward, if any.
};
BOOST_DESCRIBE_STRUCT(Line, (), (site, name, caller))

struct Timings {
  std::string node;
  std::vector<RankTimes> ranks;
  std::vector<Series> series;
  std::vector<Group> groups;
  std::vector<Line> lines;
};
BOOST_DESCRIBE_STRUCT(Timings, (), (node, ranks, series, groups, lines))

inline double seconds(Duration duration) {
  return std::chrono::duration<double>(duration).count();
}

// A year at most, whatever another node has sent.
inline Duration duration_of(double seconds) {
  constexpr double kYear = 365 * 86400;
  return std::chrono::duration_cast<Duration>(
      std::chrono::duration<double>(seconds > 0 ? std::min(seconds, kYear) : 0));
}

}  // namespace ncclwatch::perf
