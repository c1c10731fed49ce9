#include <fmt/core.h>

#include "daemon/diagnose/activity.h"
#include "daemon/diagnose/clock.h"
#include "daemon/diagnose/host_wording.h"

namespace ncclwatch::diagnose {
namespace {

// A rank at which a wait ends.
struct Awaited {
  NodeId id = 0;
  const Rank* rank = nullptr;
  Kind kind = Kind::host_stuck;
  Severity severity = Severity::info;
  Time since;
  Activity activity;
};

Kind kind_if_stuck(const Node& end) {
  if (end.kind == NodeKind::begin) return Kind::device_stuck;
  if (creates_communicator(end.operation->type)) return Kind::init_stuck;
  // Replays make no NCCL call: a rank that waits for its GPU has probably launched the missing one.
  const bool waits_for_gpu =
      end.rank->evidence && end.rank->evidence->waits_for_gpu && !is_stopped(*end.rank);
  return end.operation->graph_site != 0 && waits_for_gpu ? Kind::device_stuck : Kind::host_stuck;
}

void judge(const Inquiry& inquiry, NodeId id, const Rank& rank, Kind kind, std::vector<Awaited>& awaited,
           Findings& findings) {
  const Node& end = inquiry.graph[id];

  const Activity activity = kind == Kind::device_stuck
                                ? excuse_for_gpu_of(rank)
                                : excuse_of(inquiry.job, rank, inquiry.policy, inquiry.now);
  if (activity.sign != Sign::none) findings.excuses.push_back({rank.rank, activity.sign});
  // A host can go on issuing for a long time behind a GPU that has stopped.
  const auto progress = kind == Kind::device_stuck ? last_own_completion(rank) : last_own_progress(rank);
  const Time since = std::max(end.since, progress.value_or(end.since));
  if (const auto severity = severity_of(inquiry, end, since, {rank.rank}, activity.sign)) {
    const Sign last_excuse = activity.sign == Sign::weak ? Sign::strong : Sign::weak;
    awaited.push_back({id, &rank, *severity == Severity::info ? Kind::waiting : kind, *severity,
                       restarted(inquiry, since, {rank.rank}, last_excuse), activity});
  }
}

void word_waiting(const Inquiry& inquiry, const std::vector<Awaited>& group, Verdict& verdict) {
  const Awaited& best = std::ranges::max(group, {}, [](const Awaited& each) { return each.activity.sign; });
  if (best.activity.sign == Sign::none) return;
  verdict.summary = fmt::format("rank {} {}", best.rank->rank, best.activity.reason);
  if (best.activity.sign == Sign::weak) {
    verdict.proof = fmt::format("this is only a weak sign of work, and counts as a hang after {}",
                                approximate(ceiling_of(inquiry.policy)));
  }
}

void word_device(const Rank& rank, Verdict& verdict) {
  verdict.summary =
      fmt::format("{} issued {}, but the GPU never gets there", ranks_that(verdict.culprits, "has", "have"),
                  name_of(verdict.operation->type));
  verdict.proof = fmt::format(
      "no earlier NCCL operation of rank {} is unfinished, so other GPU work blocks its stream", rank.rank);
  verdict.next_step = fmt::format(
      "run diagnostics on GPU {} of {} (dcgmi diag); drain it if it logs a hardware Xid or is named again",
      rank.gpu.uuid.empty() ? std::to_string(rank.gpu.index) : rank.gpu.uuid, rank.node);
}

void word_host(const Inquiry& inquiry, const Awaited& first, Verdict& verdict) {
  const HostWording wording = describe_stuck_host(*first.rank);
  const OpType type = verdict.operation->type;
  const std::string subject = verdict.culprits.size() == 1 ? "it" : fmt::format("rank {}", first.rank->rank);
  verdict.summary = is_stopped(*first.rank)
                        ? fmt::format("rank {} {}", first.rank->rank, wording.state)
                        : fmt::format("{} not called {}; {} {}", ranks_that(verdict.culprits, "has", "have"),
                                      name_of(type), subject, wording.state);
  verdict.proof =
      fmt::format("no progress for {}; {}", approximate(inquiry.now - verdict.since), wording.proof);
  if (first.activity.sign == Sign::weak) {
    verdict.proof += fmt::format("; it {}, but that has led to nothing", first.activity.reason);
  }
  verdict.next_step = wording.next_step;
  if (type == OpType::Split) verdict.next_step += "; every member of the parent must call a split";
}

Verdict verdict_for(const Inquiry& inquiry, std::vector<Awaited> group) {
  std::ranges::stable_sort(group, std::greater(), &Awaited::severity);
  drop_later_warnings(group);
  NodeIds ends;
  std::vector<int> ranks;
  for (const Awaited& each : group) {
    ends.push_back(each.id);
    ranks.push_back(each.rank->rank);
  }
  const Awaited& first = group.front();
  if (first.kind == Kind::waiting) {
    Verdict verdict = lately_moving(inquiry, ends, ascending(ranks));
    word_waiting(inquiry, group, verdict);
    return verdict;
  }
  Verdict verdict = verdict_on(inquiry, ends, first.kind, first.severity, first.since);
  verdict.culprits = ascending(ranks);
  if (first.kind == Kind::device_stuck) {
    word_device(*first.rank, verdict);
  } else {
    word_host(inquiry, first, verdict);
  }
  return verdict;
}

std::optional<bool> exited_cleanly(const Rank& rank) {
  if (!rank.exited_at || !rank.evidence || !rank.evidence->exit) return std::nullopt;
  return rank.evidence->exit->code == 0;
}

// Stalled in an operation of its own, so that its absence says nothing about it.
bool is_held_up(const Inquiry& inquiry, const Rank& rank) {
  return std::ranges::find(inquiry.stalled, &rank, &Launch::rank) != inquiry.stalled.end() &&
         occupation_of(rank).sign == Sign::none &&
         last_own_progress(rank) <= inquiry.now - inquiry.policy.stall_after;
}

// The likeliest of the ranks outside a new communicator to be its `absent` members.
std::vector<const Rank*> suspects_for(const Inquiry& inquiry, CommId comm, std::size_t absent) {
  std::vector<const Rank*> crashed;
  std::vector<const Rank*> finished;
  std::vector<const Rank*> free;
  for (const Rank& rank : inquiry.job.ranks) {
    if (find_communicator(rank, comm) != nullptr || is_held_up(inquiry, rank)) continue;
    const std::optional<bool> clean = exited_cleanly(rank);
    if (clean == false) crashed.push_back(&rank);
    (clean == true ? finished : free).push_back(&rank);
  }
  if (crashed.size() == absent) return crashed;
  const auto is_outside_and_alive = [comm](const Rank& rank) {
    return !rank.exited_at && find_communicator(rank, comm) == nullptr;
  };
  const bool must_be_among_finished =
      static_cast<std::size_t>(std::ranges::count_if(inquiry.job.ranks, is_outside_and_alive)) < absent;
  if (must_be_among_finished) free.insert(free.end(), finished.begin(), finished.end());
  return free;
}

void report_unattributed(const Inquiry& inquiry, NodeId id, const std::vector<int>& suspects,
                         std::size_t absent, Findings& findings) {
  const Node& end = inquiry.graph[id];
  Time since = end.since;
  std::vector<int> everyone;
  for (const Rank& rank : inquiry.job.ranks) {
    since = std::max(since, last_own_progress(rank).value_or(since));
    everyone.push_back(rank.rank);
  }
  const auto severity = severity_of(inquiry, end, since, everyone, Sign::none);
  if (severity <= Severity::info) return;
  Verdict verdict = verdict_on(inquiry, {id}, Kind::init_stuck, *severity, since);
  verdict.summary =
      fmt::format("{} of a new communicator's members never called {}, and NCCL does not say which", absent,
                  name_of(end.operation->type));
  verdict.proof = suspects.empty() ? "every other rank is itself waiting"
                                   : "outside it, and showing no progress: " + name_ranks(suspects);
  verdict.next_step = "check that every member creates its process groups, and all in the same order";
  findings.verdicts.push_back(std::move(verdict));
}

// A communicator smaller than the job lacks members, and any rank outside it might be one. The
// likely ones are judged, but named only if they are just as many as are lacking.
void judge_joining(const Inquiry& inquiry, NodeId id, std::vector<Awaited>& awaited, Findings& findings) {
  const CommId comm = inquiry.graph[id].operation->comm;
  const Members& members = inquiry.index.members(comm);
  const auto absent = static_cast<std::size_t>(members.begin()->second.view->size) - members.size();
  std::vector<int> suspects;
  std::vector<Awaited> judged;
  for (const Rank* rank : suspects_for(inquiry, comm, absent)) {
    suspects.push_back(rank->rank);
    judge(inquiry, id, *rank, Kind::init_stuck, judged, findings);
  }
  if (judged.size() < suspects.size()) return;

  const auto is_working = [](const Awaited& each) { return each.kind == Kind::waiting; };
  const bool sees_all = std::ssize(inquiry.job.ranks) >= inquiry.job.info.world_size;
  if (sees_all && suspects.size() == absent) {
    awaited.insert(awaited.end(), judged.begin(), judged.end());
  } else if (std::ranges::any_of(judged, is_working)) {
    std::ranges::copy_if(judged, std::back_inserter(awaited), is_working);
  } else if (sees_all) {
    report_unattributed(inquiry, id, ascending(suspects), absent, findings);
  } else {
    judge_unseen(inquiry, id, findings);
  }
}

}  // namespace

void find_stuck_ranks(const Inquiry& inquiry, Findings& findings) {
  std::vector<Awaited> awaited;
  for (const NodeKind kind : {NodeKind::host, NodeKind::begin}) {
    for (const NodeId id : ends_of(inquiry.graph, kind)) {
      const Node& end = inquiry.graph[id];
      if (kind == NodeKind::begin && end.launch->in_call()) continue;
      judge(inquiry, id, *end.rank, kind_if_stuck(end), awaited, findings);
    }
  }
  for (const NodeId id : ends_of(inquiry.graph, NodeKind::joining))
    judge_joining(inquiry, id, awaited, findings);

  std::map<Kind, std::vector<Awaited>> by_kind;
  for (const Awaited& each : awaited) by_kind[each.kind].push_back(each);
  for (const auto& [kind, group] : by_kind) findings.verdicts.push_back(verdict_for(inquiry, group));
}

}  // namespace ncclwatch::diagnose
