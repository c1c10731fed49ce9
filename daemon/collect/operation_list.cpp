#include "daemon/collect/operation_list.h"

#include <algorithm>

#include "daemon/collect/prefetch.h"
#include "lib/model/snapshot.h"

namespace ncclwatch::collect {
namespace {

// Once a snapshot has this many queued operations, it leaves out further queued launches.
constexpr std::size_t kMaxListedQueued = 1024;
// Hard limits, which only a faulty agent reaches: unfinished launches in a snapshot, and entries kept.
constexpr std::size_t kMaxListedLaunches = 2048;
constexpr std::size_t kMaxKept = 1 << 16;

bool is_settled(const OperationEntry& listed) {
  return listed.ticket == 0 && !is_pending(listed.operation);
}

bool is_unfinished(const OperationEntry& listed) {
  return is_pending(listed.operation);
}

bool is_queued(const OperationEntry& listed) {
  return listed.operation.gpu_observed && !listed.operation.started_at;
}

template <typename Iterator>
Iterator end_of_launch(Iterator first, Iterator end) {
  return std::find_if(first + 1, end, [](const OperationEntry& listed) { return listed.starts_launch; });
}

}  // namespace

void OperationList::trim() {
  if (entries_.capacity() > 3 * entries_.size() + model::kKeptHistory) entries_.shrink_to_fit();
  launch_before_read_ = launch_;
  if (is_trimmed_) return;
  if (entries_.size() > kMaxKept) erase_if([](const OperationEntry&) { return true; });
  std::size_t recent = entries_.size();
  for (std::size_t kept = 0; recent > 0 && (kept < model::kKeptHistory || !entries_[recent].starts_launch);) {
    if (is_settled(entries_[--recent])) ++kept;
  }
  forget_finished_before(recent);
  settle();
  is_trimmed_ = settled_ == entries_.size();
}

void OperationList::settle() {
  const auto first = entries_.begin() + static_cast<std::ptrdiff_t>(settled_);
  auto open = std::find_if_not(first, entries_.end(), is_settled);
  while (open != entries_.end() && open != entries_.begin() && !open->starts_launch) --open;
  settled_ = open - entries_.begin();
}

void OperationList::forget_finished() {
  forget_finished_before(entries_.size());
}

void OperationList::forget_finished_before_replay(std::uint32_t order) {
  const auto last = std::find_if(entries_.rbegin(), entries_.rend(), [order](const OperationEntry& listed) {
    return static_cast<std::int32_t>(listed.replay_order - order) < 0;
  });
  if (last != entries_.rend())
    forget_finished_before(end_of_launch(last.base() - 1, entries_.end()) - entries_.begin());
}

void OperationList::forget_finished_before(std::size_t end) {
  const auto last = entries_.begin() + static_cast<std::ptrdiff_t>(end);
  auto kept = entries_.begin();
  for (auto first = kept + static_cast<std::ptrdiff_t>(std::min(end, settled_)); first != last;) {
    const auto next = end_of_launch(first, last);
    if (!std::all_of(first, next, is_settled)) kept = kept == first ? next : std::copy(first, next, kept);
    first = next;
  }
  entries_.erase(kept, last);
  settled_ = 0;
}

OperationEntry& OperationList::append(const OperationEntry& listed) {
  is_trimmed_ = false;
  OperationEntry& added = entries_.emplace_back(listed);
  prefetch_beyond<OperationEntry>(&added);
  added.operation.launch = listed.starts_launch ? ++launch_ : launch_;
  return added;
}

void OperationList::merge_replays(std::span<const OperationEntry> replays) {
  if (replays.empty()) return;
  auto movable = entries_.end();
  for (auto at = entries_.end(); at != entries_.begin();) {
    --at;
    if (at->operation.launch <= launch_before_read_ && !is_queued(*at)) break;
    if (at->starts_launch) movable = at;
  }
  const std::vector<OperationEntry> eager(movable, entries_.end());
  entries_.erase(movable, entries_.end());
  settled_ = std::min(settled_, entries_.size());

  auto replay = replays.begin();
  for (const OperationEntry& listed : eager) {
    // The host may have issued the eager operation earlier, but the GPU has shown which ran first.
    const auto ran_before = [&] {
      return is_queued(listed) || static_cast<std::int32_t>(listed.replay_order - replay->replay_order) >= 0;
    };
    while (listed.starts_launch && replay != replays.end() && ran_before()) append(*replay++);
    append(listed);
  }
  while (replay != replays.end()) append(*replay++);
}

std::vector<model::Operation> OperationList::operations() const {
  std::vector<model::Operation> operations;
  operations.reserve(entries_.size());
  std::size_t unfinished = 0;
  std::size_t unfinished_launches = 0;
  for (const OperationEntry& listed : std::span(entries_).first(settled_)) {
    prefetch_beyond<OperationEntry>(&listed);
    prefetch_beyond<model::Operation>(&operations.emplace_back(listed.operation));
  }
  auto first = entries_.begin() + static_cast<std::ptrdiff_t>(settled_);
  while (first != entries_.end() && unfinished_launches < kMaxListedLaunches) {
    const auto next = end_of_launch(first, entries_.end());
    // Always list a call that has not returned or an operation that has started. A queued one says less.
    const bool is_far_ahead =
        unfinished >= kMaxListedQueued && is_queued(*first) && first->operation.returned_at;
    if (!is_far_ahead && std::any_of(first, next, is_unfinished)) ++unfinished_launches;
    for (; first != next && !is_far_ahead; ++first) {
      operations.push_back(first->operation);
      if (is_queued(*first)) ++unfinished;
    }
    first = next;
  }
  return operations;
}

}  // namespace ncclwatch::collect
