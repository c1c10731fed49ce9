#include <limits>

#include "lib/judge/activity.h"
#include "lib/judge/graph/pattern.h"
#include "lib/judge/rules/findings.h"

namespace ncclwatch::judge {
namespace {

bool should_go_on(const Rank& rank) {
  const bool has_communicator = std::ranges::find(rank.communicators, CommState::ready,
                                                  &Communicator::state) != rank.communicators.end();
  return !rank.exited_at && has_communicator &&
         has_pattern_before(rank, std::numeric_limits<std::uint64_t>::max());
}

}  // namespace

Time last_progress_of(const Job& job) {
  Time latest = Time::min();
  for (const Rank& rank : job.ranks) latest = std::max(latest, rank.last_progress_at);
  return latest;
}

std::optional<Time> silent_since(const JobIndex& index, Time now, Duration least) {
  const Job& job = index.job();
  if (job.info.server || job.ranks.empty() || now - last_progress_of(job) < least) return std::nullopt;
  const auto may_be_busy = [&index](const Rank& rank) {
    return !rank.exited_at && (!index.unfinished(rank).empty() || is_blind_to_replays(rank));
  };
  if (has_blind_rank(job) || std::ranges::any_of(job.ranks, may_be_busy) ||
      std::ranges::none_of(job.ranks, should_go_on)) {
    return std::nullopt;
  }
  return last_progress_of(job);
}

void find_silence(const Inquiry& inquiry, Findings& findings) {
  const std::optional<Time> since = silent_since(inquiry.index, inquiry.now, inquiry.policy.page_after / 2);
  if (!since) return;
  std::vector<int> ranks;
  const Rank* telling = nullptr;
  for (const Rank& rank : inquiry.job.ranks) {
    if (rank.exited_at) continue;
    ranks.push_back(rank.rank);
    if (activity_of(rank, inquiry.policy, inquiry.now).sign != Sign::none) return;
    const bool on_storage =
        rank.evidence && std::ranges::count(rank.evidence->own_threads, ThreadState::uninterruptible,
                                            &ThreadEvidence::state) > 0;
    if (telling == nullptr || on_storage) telling = &rank;
  }
  const auto severity = severity_of(inquiry, Standing::silent, {*since, *since, ranks});
  if (!is_fault(severity)) return;

  findings.verdicts.push_back({{.kind = Kind::silent,
                                .severity = *severity,
                                .cause = cause::Silent{stuck_host_of(*telling)},
                                .since = *since}});
}

}  // namespace ncclwatch::judge
