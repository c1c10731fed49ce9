#include "lib/judge/graph/pattern.h"

#include "lib/judge/graph/job_index.h"
#include "lib/judge/graph/site_log.h"

namespace ncclwatch::judge {
namespace {

// So many launches do not repeat by chance.
constexpr std::size_t kMinRepeat = 16;

// The packed launches before `launch`, if the listed ones go on from them without a gap up to there.
std::vector<Fingerprint> past_before(const Rank& rank, std::uint64_t launch) {
  std::uint64_t last = rank.past.last;
  for (const Operation& operation : rank.operations) {
    if (operation.launch <= last || operation.launch > launch) continue;
    if (operation.launch != ++last) return {};
  }
  std::vector<Fingerprint> launches = unpack_launches(rank.past.packed);
  const std::uint64_t later = launch <= rank.past.last ? rank.past.last - launch + 1 : 0;
  launches.resize(launches.size() - std::min<std::uint64_t>(later, launches.size()));
  return launches;
}

}  // namespace

// The Z algorithm.
std::vector<std::uint32_t> overlaps_of(Fingerprints launches) {
  std::vector<std::uint32_t> overlaps(launches.size() + 1);
  for (std::size_t at = 1, first = 0, end = 0; at < launches.size(); ++at) {
    std::size_t same = at < end ? std::min<std::size_t>(end - at, overlaps[at - first]) : 0;
    while (at + same < launches.size() && launches[same] == launches[at + same]) ++same;
    overlaps[at] = same;
    if (at + same > end) std::tie(first, end) = std::pair(at, at + same);
  }
  return overlaps;
}

Routine::Routine(Fingerprints launches)
    : launches_(launches), overlaps_(overlaps_of(std::vector(launches.rbegin(), launches.rend()))) {
  for (std::size_t period = 1; period < launches.size(); ++period) {
    const std::size_t overlap = overlaps_[period];
    // A step that has not yet run twice counts too. Of equals, the longest begins where its loops do.
    if ((is_loop(period) || overlap >= kMinRepeat) && overlap >= overlaps_[period_]) period_ = period;
  }
}

bool Routine::has_precedent(Fingerprint launch) const {
  // The same point: after a whole step, or after as many rounds of the loop that it goes on with or leaves.
  std::size_t least = is_loop(period_) ? std::min(run(), std::max(period_, kMinRepeat)) : repeated();
  for (std::size_t period = 1; period < period_; ++period) {
    if (!is_loop(period) || (!foretells(period, launch) && !foretells(period, next()))) continue;
    least = std::min(least, std::max(period + overlaps_[period], kMinRepeat));
    break;
  }
  for (std::size_t period = 1; period < launches_.size(); ++period) {
    if (overlaps_[period] > least && foretells(period, launch)) return true;
  }
  return false;
}

std::size_t Routine::loop_continued_by(Fingerprint launch) const {
  std::size_t best = 0;
  for (std::size_t period = 1; period < launches_.size(); ++period) {
    if (is_loop(period) && overlaps_[period] > overlaps_[best] && foretells(period, launch)) best = period;
  }
  return best;
}

Tags tags_of(const std::vector<CommId>& communicators) {
  Tags tags;
  for (const CommId comm : communicators) tags.set(tag_of(comm));
  return tags;
}

Trace Trace::on(Tags tags) const {
  if (at < launches.size()) tags.set(tag_of(launches[at]));
  const auto is_wanted = [&tags](Fingerprint launch) { return tags[tag_of(launch)]; };
  Trace part{.is_cut = is_cut};
  part.launches.reserve(launches.size());
  std::ranges::copy_if(before(), std::back_inserter(part.launches), is_wanted);
  part.at = part.launches.size();
  std::ranges::copy_if(from_there(), std::back_inserter(part.launches), is_wanted);
  return part;
}

Trace trace_of(const Rank& rank, std::uint64_t launch, std::size_t room) {
  Trace trace{.launches = past_before(rank, launch)};
  std::vector<Fingerprint>& launches = trace.launches;
  const std::uint64_t packed = launches.empty() ? 0 : std::min(rank.past.last, launch - 1);
  trace.is_cut =
      packed != 0 ? packed > launches.size() : !rank.operations.empty() && rank.operations[0].seq > 1;
  std::erase(launches, kNoLaunch);
  trace.at = launches.size();
  launches.reserve(launches.size() + rank.operations.size());
  for_each_launch(rank, [&](std::span<const Operation> operations) {
    const Operation& first = operations.front();
    if (first.launch <= packed || (first.launch > launch && is_teardown(first.type))) return;
    launches.push_back(fingerprint(operations));
    if (first.launch < launch) trace.at = launches.size();
  });
  if (trace.at > room) {
    launches.erase(launches.begin(), launches.begin() + static_cast<std::ptrdiff_t>(trace.at - room));
    trace.at = room;
    trace.is_cut = true;
  }
  return trace;
}

std::vector<CommId> communicators_of_threads(const Rank& rank, int thread) {
  const auto is_own = [&](int each) { return each == rank.pid || each == thread; };
  std::vector<CommId> communicators;
  communicators.reserve(rank.communicators.size());
  for (const Communicator& view : rank.communicators) {
    if (view.threads.empty() || std::ranges::any_of(view.threads, is_own)) communicators.push_back(view.id);
  }
  return communicators;
}

std::vector<CommId> communicators_of_loop(const Rank& rank, int thread) {
  std::vector<CommId> communicators = communicators_of_threads(rank, thread);
  for (const Operation& operation : rank.operations) {
    if (is_backward(rank, operation.site)) communicators.push_back(operation.comm);
  }
  return communicators;
}

bool has_pattern_before(const Rank& rank, std::uint64_t launch) {
  const Trace trace = trace_of(rank, launch);
  return Routine(trace.before()).period() != 0 ||
         Routine(trace.on(tags_of(communicators_of_threads(rank, rank.pid))).before()).period() != 0;
}

std::span<const Operation> expected_operations(const Rank& rank) {
  std::vector<const Operation*> firsts;
  std::vector<Fingerprint> launches;
  for_each_launch(rank, [&](std::span<const Operation> launch) {
    firsts.push_back(launch.data());
    launches.push_back(fingerprint(launch));
  });
  const std::size_t period = Routine(launches).period();
  if (period == 0) return {};
  return {firsts[firsts.size() - period], std::to_address(rank.operations.end())};
}

}  // namespace ncclwatch::judge
