#pragma once

#include <algorithm>
#include <vector>

#include "lib/model/snapshot.h"
#include "lib/model/verdict.h"

namespace ncclwatch::judge {

// Every file here speaks the model's language.
using namespace model;

// How long a state must last, as seen by the ranks' pollers, to be more than a passing moment.
inline constexpr Duration kConfirm = std::chrono::milliseconds(500);

// A poller that has been silent for this long may have missed a completion.
inline constexpr Duration kStalePoller = std::chrono::seconds(2);

// How long after its connections have closed a process's exit may be noticed. Its GPU is released in between.
inline constexpr Duration kExitDelay = std::chrono::seconds(2);

template <typename Value>
std::vector<Value> ascending(std::vector<Value> values) {
  if (!std::ranges::is_sorted(values)) std::ranges::sort(values);
  values.erase(std::unique(values.begin(), values.end()), values.end());
  return values;
}

// Those of one age keep their order.
template <typename Value>
std::vector<Value> oldest_first(std::vector<std::pair<Time, Value>> dated) {
  std::ranges::stable_sort(dated, {}, &std::pair<Time, Value>::first);
  std::vector<Value> values;
  values.reserve(dated.size());
  for (const auto& [time, value] : dated) values.push_back(value);
  return values;
}

// Its agent is switched off or suspended, so that it makes no call says nothing.
inline bool is_blind(const Rank& rank) {
  return has_gap(rank.gaps, GapKind::all_calls);
}

inline bool is_blind_to_replays(const Rank& rank) {
  return has_gap(rank.gaps, GapKind::replays) || has_gap(rank.gaps, GapKind::some_replays);
}

// The kinds for a wait whose awaited ranks were seen to work or to be idle.
inline bool is_at_work(Kind kind) {
  return kind == Kind::waiting || kind == Kind::overdue;
}

inline bool may_have_unseen_communicators(const Rank& rank) {
  return !rank.exited_at && (is_blind(rank) || has_gap(rank.gaps, GapKind::some_communicators));
}

inline bool has_blind_rank(const Job& job) {
  return std::ranges::any_of(job.ranks, may_have_unseen_communicators);
}

inline bool lists_all_ranks(const Job& job) {
  return std::ssize(job.ranks) >= job.info.world_size;
}

inline bool sees_all_ranks(const Job& job) {
  return lists_all_ranks(job) && !has_blind_rank(job);
}

}  // namespace ncclwatch::judge
