#include "daemon/collect/launch_log.h"

#include <algorithm>
#include <utility>

namespace ncclwatch::collect {
namespace {

// Well under the time for which the judge lets a stall last before it names anybody.
constexpr Duration kRest = std::chrono::milliseconds(200);

}  // namespace

void LaunchLog::follow(std::span<const OperationEntry> entries, std::size_t room, Time now) {
  // The order is final up to the last launch that has finished.
  std::uint64_t finished = last_;
  std::uint64_t held_up = 0;
  for (const OperationEntry& entry : entries) {
    const model::Operation& operation = entry.operation;
    if (!is_pending(operation)) {
      finished = std::max(finished, operation.launch);
    } else if (operation.started_at && now - *operation.started_at >= kRest) {
      held_up = operation.launch;
    }
  }
  if (finished > last_) {
    const auto after = [&entries](std::uint64_t launch) {
      return std::ranges::partition_point(
          entries, [launch](const OperationEntry& entry) { return entry.operation.launch <= launch; });
    };
    add({after(last_), after(finished)}, std::min(room, model::kMaxPastLaunches));
    moved_at_ = now;
  }
  const bool rests = now - moved_at_ >= kRest;
  if (!rests && held_up == 0) {
    past_ = {};
  } else if (past_.last != last_ && (rests || held_up > past_.last)) {
    pack();
  }
}

void LaunchLog::forget(std::span<const OperationEntry> entries) {
  // The gap may lie anywhere among the launches of this read.
  for (const OperationEntry& entry : entries) {
    if (!is_pending(entry.operation)) last_ = std::max(last_, entry.operation.launch);
  }
  launches_.keep_last(0);
  past_ = {};
}

void LaunchLog::add(std::span<const OperationEntry> entries, std::size_t room) {
  for (auto entry = entries.begin(); entry != entries.end();) {
    const model::Operation& first = entry->operation;
    model::Fingerprint fingerprint = model::kNoLaunch;
    for (; entry != entries.end() && entry->operation.launch == first.launch; ++entry)
      fingerprint = with_operation(fingerprint, entry->operation);

    const std::uint64_t added = first.launch - std::exchange(last_, first.launch);
    const std::size_t fitting = std::clamp<std::uint64_t>(added, 1, std::max<std::size_t>(room / 4, 1));
    if (launches_.size() + fitting > room) launches_.keep_last(room - room / 4);
    // The numbers would no longer be right.
    if (fitting < added) launches_.keep_last(0);
    for (std::size_t skipped = 1; skipped < fitting; ++skipped) launches_.add(model::kNoLaunch, 0);
    launches_.add(fingerprint, counted_site_of(first));
  }
}

void LaunchLog::pack() {
  const BriefLaunches::Columns all = launches_.columns();
  std::optional<std::string> packed;
  while (!(packed = model::pack_launches(std::span(all.fingerprints).last(launches_.size()))))
    launches_.keep_last(launches_.size() / 2);
  past_ = {last_, std::move(*packed)};
  const auto sites = std::span(all.sites).last(launches_.size());
  if (std::ranges::any_of(sites, [](model::SiteId site) { return site != 0; }))
    past_.sites = model::pack_launches(sites).value_or("");
}

}  // namespace ncclwatch::collect
