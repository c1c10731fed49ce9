#pragma once

#include <memory>
#include <span>

#include "lib/model/snapshot.h"
#include "lib/perf/timings.h"

namespace ncclwatch::perf {

// `turns`: no rank is always late, but all of them wait. `slow_group`, `slow_node`: its transfers are slow.
// `undecided`: some ranks were waited for, but too few times to call it a habit.
BOOST_DEFINE_ENUM_CLASS(Kind, none, slow_rank, slow_stage, turns, slow_group, slow_node, undecided)

// A later release's.
constexpr Kind if_unknown(Kind /*type*/) {
  return Kind::none;
}

// What of a late rank is late.
BOOST_DEFINE_ENUM_CLASS(Side, unknown, host, gpu)

struct Conclusion {
  Kind kind = Kind::none;
  Duration cost{};         // Within the summary's span; if undecided, also within its pause.
  std::vector<int> ranks;  // Ascending.
  std::vector<std::string> nodes;
  std::string group;
  // The call in which most of that time passes, as the slowest rank makes it.
  Call call;
  std::string line;
  // Only for late ranks.
  std::string after;
  Side side = Side::unknown;
  // Only for slow transfers: how many times as long they take as those of like groups.
  double slowdown = 0;
};
BOOST_DESCRIBE_STRUCT(Conclusion, (), (kind, cost, ranks, nodes, group, call, line, after, side, slowdown))

// One line's calls on all groups of one name and size. The figures are one rank's, on average, within the
// span.
struct Row {
  std::string group;
  int group_size = 0;
  std::string line;
  model::OpType type = model::OpType::AllReduce;
  bool is_two_way = false;
  int ranks = 0;
  double calls = 0;
  std::uint64_t bytes = 0;
  Duration waiting{};
  Duration transfer{};
  std::uint64_t bus_bandwidth = 0;  // In bytes a second; 0 if its transfers are too short to tell.
};
BOOST_DESCRIBE_STRUCT(Row, (),
                      (group, group_size, line, type, is_two_way, ranks, calls, bytes, waiting, transfer,
                       bus_bandwidth))

struct RankWait {
  int rank = 0;
  int percent = 0;
};
BOOST_DESCRIBE_STRUCT(RankWait, (), (rank, percent))

struct Summary {
  Time until;
  Duration span{};  // Without `pause`.
  Duration pause{};
  bool has_stages = false;
  Duration step{};
  Conclusion conclusion;
  // One rank's, on average.
  Duration waiting{};
  Duration transfer{};
  std::vector<Row> rows;  // Those that take most time, in that order.
  int more_rows = 0;
  std::vector<RankWait> ranks;  // Those that were measured, ascending.
};
BOOST_DESCRIBE_STRUCT(Summary, (),
                      (until, span, pause, has_stages, step, conclusion, waiting, transfer, rows, more_rows,
                       ranks))

using SummaryPtr = std::shared_ptr<const Summary>;

// From any of a job's nodes, and whatever they hold. Null if they cover too little time.
SummaryPtr summarize(std::span<const Timings> nodes, const model::JobInfo& job, Time now);

// Null if the rank was not measured.
const RankWait* find_wait(const Summary& summary, int rank);

// Of its span.
double share_of(const Summary& summary, Duration time);
Duration per_step(const Summary& summary, Duration time);

}  // namespace ncclwatch::perf
