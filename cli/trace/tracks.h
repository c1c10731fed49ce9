#pragma once

#include <boost/json/object.hpp>

#include "lib/model/snapshot.h"
#include "lib/report/group_names.h"

namespace ncclwatch::cli {

// One launch: an operation, or those of a group.
struct Slice {
  std::string name;
  Time start;
  Time end;
  Duration measured{};  // Its length by the GPU's clock, if it was timed.
  boost::json::object args;
};

struct Track {
  std::string name;
  std::vector<Slice> slices;  // In order. None overlaps another, and each takes at least 1 µs.
};

// The rank's threads, and then its streams. What is unfinished lasts until `now`, or until the rank exited.
std::vector<Track> tracks_of(const model::Rank& rank, const report::GroupNames& groups, Time now);

}  // namespace ncclwatch::cli
