#pragma once

#include "daemon/cluster/messages.h"
#include "lib/perf/summary.h"

namespace ncclwatch::cluster {

// From the leader to all, twice for each survey: to ask for timings, and with what they show.
struct Circular {
  std::uint64_t survey = 0;
  Duration spread{};  // Nodes answer at random moments within this time.
  std::optional<perf::Summary> summary;
};
BOOST_DESCRIBE_STRUCT(Circular, (), (survey, spread, summary))

struct Response {
  std::uint64_t survey = 0;
  perf::Timings timings;
};
BOOST_DESCRIBE_STRUCT(Response, (), (survey, timings))

}  // namespace ncclwatch::cluster
