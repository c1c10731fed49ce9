#pragma once

#include <algorithm>
#include <vector>

#include "daemon/model/snapshot.h"
#include "daemon/model/text.h"
#include "daemon/model/verdict.h"

namespace ncclwatch::diagnose {

// Every file here speaks the model's language.
using namespace model;

// How long a state must last, as seen by the ranks' pollers, to be more than a passing moment.
inline constexpr Duration kConfirm = std::chrono::milliseconds(500);

inline std::vector<int> ascending(std::vector<int> ranks) {
  std::ranges::sort(ranks);
  ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
  return ranks;
}

// "rank 1 has" or "ranks 1-2 have".
inline std::string ranks_that(const std::vector<int>& ranks, const char* singular, const char* plural) {
  return name_ranks(ranks) + " " + (ranks.size() == 1 ? singular : plural);
}

}  // namespace ncclwatch::diagnose
