#include "cli/trace/clocks.h"

#include <algorithm>
#include <map>

#include "lib/model/shift.h"

namespace ncclwatch::cli {
namespace {

using Ends = std::map<std::pair<model::CommId, std::uint64_t>, Time>;

// Of the collectives that end on all members at about one time. Replays are seen too late to be of use.
Ends ends_in(const model::Incident& view) {
  Ends ends;
  for (const model::Rank& rank : view.ranks) {
    for (const model::Operation& operation : rank.operations) {
      if (!operation.completed_at || operation.graph_site != 0 || !needs_all_members(operation.type))
        continue;
      Time& end = ends.try_emplace({operation.comm, operation.seq}, Time::max()).first->second;
      end = std::min(end, *operation.completed_at);
    }
  }
  return ends;
}

}  // namespace

std::vector<std::size_t> line_up(Views& views) {
  std::vector<std::size_t> shared;
  Ends placed;
  for (model::Incident& view : views) {
    std::vector<Duration> lags;
    for (const auto& [collective, end] : ends_in(view)) {
      if (const auto known = placed.find(collective); known != placed.end())
        lags.push_back(known->second - end);
    }
    shared.push_back(lags.size());
    if (!lags.empty()) {
      const auto median = lags.begin() + std::ssize(lags) / 2;
      std::ranges::nth_element(lags, median);
      view.captured_at += *median;
      for (model::Rank& rank : view.ranks) shift_times(rank, *median);
    }
    placed.merge(ends_in(view));
  }
  return shared;
}

}  // namespace ncclwatch::cli
