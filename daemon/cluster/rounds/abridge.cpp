#include "daemon/cluster/rounds/abridge.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "lib/model/rdma.h"
#include "lib/model/telling_frames.h"

namespace ncclwatch::cluster {
namespace {

using namespace model;

// The finished operations of all ranks together, which the leader holds and compares in each round.
constexpr std::size_t kHistoryOfJob = 512 * kKeptHistory;
constexpr std::size_t kMinHistory = 8;
constexpr std::size_t kMaxUnfinished = 4 * kKeptHistory;
// Packed past launches: of one node's full report, and of all other reports together.
constexpr std::size_t kPastBytesInFull = 512 << 10;
constexpr std::size_t kPastBytesOfJob = 4 << 20;
// Call sites, as the leader holds them: likewise, and the least that a node's first rank gets.
constexpr std::size_t kSiteBytesInFull = 2 << 20;
constexpr std::size_t kSiteBytesOfJob = 32 << 20;
constexpr std::size_t kSiteBytesOfFirstRank = 4 << 10;
// The TCP ports of all ranks together. Without its ports, a link's end is traced only to its node.
constexpr std::size_t kPortsOfJob = 256 << 10;
constexpr std::size_t kMaxFrames = 16;
constexpr std::size_t kMaxChildren = 16;
constexpr std::size_t kMaxLines = 16;

template <typename T>
void keep_first(std::vector<T>& values, std::size_t max_count) {
  if (values.size() > max_count)
    values.erase(values.begin() + static_cast<std::ptrdiff_t>(max_count), values.end());
}

std::size_t bytes_of(const CallSite& site) {
  std::size_t bytes = sizeof site;
  for (const SourceLine& frame : site.frames)
    bytes += sizeof frame + frame.file.size() + frame.function.size();
  return bytes;
}

// Those that fit into `room`: first where the rank waits, then what it did last, then the rest.
std::vector<CallSite> sites_within(const Rank& rank, std::size_t room) {
  std::vector<CallSite> kept;
  std::set<SiteId> taken;
  const auto take = [&](SiteId id) {
    const CallSite* site = room > 0 ? find_site(rank, id) : nullptr;
    if (site == nullptr || !taken.insert(id).second) return;
    CallSite brief = abridged(*site);
    const std::size_t bytes = bytes_of(brief);
    if (bytes <= room) kept.push_back(std::move(brief));
    room -= std::min(bytes, room);
  };
  if (const auto waiting = std::ranges::find_if(rank.operations, is_pending);
      waiting != rank.operations.end())
    take(waiting->site);
  for (const Operation& operation : std::views::reverse(rank.operations)) take(operation.site);
  for (const Communicator& communicator : rank.communicators) take(communicator.site);
  for (const CallSite& site : rank.sites) take(site.id);
  std::ranges::sort(kept, {}, &CallSite::id);
  return kept;
}

void abridge(RankEvidence& evidence, bool in_full, int world_size) {
  if (evidence.tcp && !in_full) {
    if (evidence.tcp->ports.size() > kPortsOfJob / std::max(world_size, 1)) evidence.tcp->ports.clear();
    keep_first(evidence.tcp->unanswered, kMaxLines);
  }
  keep_first(evidence.stacks, in_full ? 1 : 0);
  for (Stack& stack : evidence.stacks) {
    keep_first(stack.native, kMaxFrames);
    keep_first(stack.python, kMaxFrames);
  }
  // Those that are blocked on a file explain most.
  std::ranges::stable_partition(evidence.children, is_in_file_io);
  keep_first(evidence.children, kMaxChildren);
}

}  // namespace

bool is_small(const JobInfo& job) {
  return job.world_size * kKeptHistory <= kHistoryOfJob;
}

std::vector<Operation> recent_of(const std::vector<Operation>& all, std::size_t history) {
  const std::size_t max_unfinished = std::min(4 * history, kMaxUnfinished);
  std::size_t finished_left = all.size() - std::ranges::count_if(all, is_pending);
  std::size_t unfinished = 0;
  std::vector<Operation> kept;
  for (auto first = all.begin(); first != all.end();) {
    const auto last = std::find_if(first, all.end(),
                                   [first](const Operation& each) { return each.launch != first->launch; });
    const auto pending = static_cast<std::size_t>(std::count_if(first, last, is_pending));
    finished_left -= (last - first) - pending;
    if (pending > 0 ? unfinished < max_unfinished : finished_left < history)
      kept.insert(kept.end(), first, last);
    unfinished += pending;
    first = last;
  }
  return kept;
}

CallSite abridged(const CallSite& site) {
  std::vector<FrameFacts> facts;
  facts.reserve(site.frames.size());
  for (const SourceLine& frame : site.frames) facts.push_back({frame.is_library, frame.function});
  CallSite brief{.id = site.id, .phase = site.phase, .launches = site.launches};
  for (const std::size_t index : telling_frames(facts))
    brief.frames.emplace_back(site.frames[index]).text.clear();
  return brief;
}

Job abridged(const Job& job, bool in_full) {
  const std::size_t share = std::max(kHistoryOfJob / std::max(job.info.world_size, 1), kMinHistory);
  Job brief = job;
  // The leader has the rest from its own ranks.
  brief.info = {.uid = job.info.uid,
                .world_size = job.info.world_size,
                .server = job.info.server,
                .page_after = job.info.page_after,
                .max_wait = job.info.max_wait,
                .owner = {.kubernetes_namespace = job.info.owner.kubernetes_namespace}};
  std::size_t site_room = kSiteBytesInFull / std::max<std::size_t>(job.ranks.size(), 1);
  if (!in_full) site_room = std::min(site_room, kSiteBytesOfJob / std::max(job.info.world_size, 1));
  std::size_t past_bytes = 0;
  for (Rank& rank : brief.ranks) {
    const std::size_t bytes = rank.past.packed.size() + rank.past.sites.size();
    const bool is_short = bytes <= kPastBytesOfJob / std::max(job.info.world_size, 1);
    if ((in_full || is_short) && past_bytes + bytes <= kPastBytesInFull) {
      past_bytes += bytes;
    } else {
      rank.past = {};
    }
    rank.operations = recent_of(rank.operations, in_full ? kKeptHistory : share);
    rank.sites =
        sites_within(rank, std::max(site_room, &rank == brief.ranks.data() ? kSiteBytesOfFirstRank : 0));
    std::erase_if(rank.environment,
                  [](const auto& variable) { return !variable.first.starts_with("NCCL_"); });
    std::erase_if(rank.cuda_waits, [](const CudaWaits& waits) { return waits.call == CudaCall::none; });
    for (CudaWaits& waits : rank.cuda_waits) waits = {waits.thread, waits.call, waits.since, waits.stream};
    for (Communicator& view : rank.communicators) view.nccl_hash.clear();
    if (rank.evidence) abridge(*rank.evidence, in_full, job.info.world_size);
    if (!is_small(job.info) && &rank != brief.ranks.data()) {
      rank.nccl_version.clear();
      rank.nccl_path.clear();
      rank.environment.clear();
    }
  }
  abridge_rdma(brief);
  return brief;
}

Verdict abridged(const Verdict& verdict) {
  Verdict brief = verdict;
  brief.excuses.clear();
  if (brief.waiting.size() > kMaxSharedParties) {
    std::vector<int>& rest = brief.waiting[kMaxSharedParties - 1].ranks;
    for (const Party& party : std::span(verdict.waiting).subspan(kMaxSharedParties))
      rest.insert(rest.end(), party.ranks.begin(), party.ranks.end());
    std::ranges::sort(rest);
    brief.waiting[kMaxSharedParties - 1].is_remainder = true;
  }
  keep_first(brief.waiting, kMaxSharedParties);
  keep_first(brief.waiting_outside, kMaxSharedParties);
  keep_first(brief.sides, kMaxSharedParties);
  keep_first(brief.cycle, kMaxLines);
  keep_first(brief.notes, kMaxLines);
  for (CallSite& site : brief.sites) site = abridged(site);
  for (Group& group : brief.groups) {
    if (group.created_at) group.created_at->text.clear();
  }
  return brief;
}

Ruling abridged(const Ruling& ruling) {
  Ruling brief = ruling;
  brief.verdict = abridged(ruling.verdict);
  brief.job = {.id = ruling.job.id, .shared_key = ruling.job.shared_key};
  std::erase_if(brief.history.signs, [&ruling](const LastSigns& signs) {
    return !std::ranges::binary_search(ruling.verdict.culprits(), signs.rank);
  });
  keep_first(brief.history.signs, kMaxLines);
  return brief;
}

}  // namespace ncclwatch::cluster
