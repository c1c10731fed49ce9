#pragma once

#include <span>

#include "lib/model/ruling.h"

// What is left of the model's values when they go through etcd. The whole stays in each node's dump.
namespace ncclwatch::cluster {

template <typename T>
std::span<const T> first_of(const std::vector<T>& values, std::size_t max_count) {
  return std::span(values).first(std::min(values.size(), max_count));
}

// Every node of such a job always reports in full.
bool is_small(const model::JobInfo& job);

// Whole launches: about `history` of the newest finished operations, and four times as many of the oldest
// unfinished ones.
std::vector<model::Operation> recent_of(const std::vector<model::Operation>& all, std::size_t history);

// Unless `in_full`, it has no stacks, few finished operations and call sites, and the settings of its first
// rank only.
model::Job abridged(const model::Job& job, bool in_full);

// Only its telling frames, and none of the text of the user's files.
model::CallSite abridged(const model::CallSite& site);

model::Verdict abridged(const model::Verdict& verdict);

// Of the ranks' clocks it keeps only the first culprits'.
model::Ruling abridged(const model::Ruling& ruling);

}  // namespace ncclwatch::cluster
