// A kernel of another library, such as a custom all-reduce, spins until its peers come. So a GPU that never
// reaches an operation may be as healthy as the ranks that wait in it.
#include <set>

#include "lib/judge/graph/outliers.h"
#include "lib/judge/rules/findings.h"
#include "lib/model/gpu_fault.h"
#include "lib/model/past_launches.h"

namespace ncclwatch::judge {
namespace {

bool is_of_stuck_gpus(const Finding& verdict) {
  return std::holds_alternative<cause::DeviceStuck>(verdict.cause);
}

// Since about `since` the job has waited for a host that is neither idle nor waiting for a GPU itself. Any
// kernel may need that rank.
bool waits_for_a_host(const Inquiry& inquiry, const Findings& findings, Time since) {
  std::set<const Rank*> stalled;
  for (const Launch* launch : inquiry.stalled) stalled.insert(launch->rank);
  return std::ranges::any_of(findings.verdicts, [&](const Finding& verdict) {
    std::set<int> idle;
    for (const Excuse& excuse : verdict.excuses) {
      if (excuse.sign == Sign::idle) idle.insert(excuse.rank);
    }
    return std::ranges::any_of(verdict.ends, [&](NodeId id) {
      const Node& end = inquiry.graph[id];
      if (end.waited_since > since + inquiry.policy.stall_after) return false;
      return end.kind == NodeKind::host && !stalled.contains(end.rank) && !idle.contains(end.rank->rank) &&
             !(end.rank->evidence && end.rank->evidence->waits_for_gpu);
    });
  });
}

// Another rank has left its routine, and may wait in NCCL where it should have gone into that kernel.
bool has_stray_waiter(const Inquiry& inquiry, const std::vector<int>& stuck) {
  std::vector<Suspect> suspects;
  for (const Rank& rank : inquiry.job.ranks) {
    if (const std::span<const Launch> launches = inquiry.index.unfinished(rank); !launches.empty())
      suspects.push_back({&rank, &launches.front().first(), fingerprint(launches.front().operations)});
  }
  const Outliers outliers = outliers_of_cycle(suspects);
  const bool has_strayed =
      outliers.grounds == Grounds::broke_pattern || outliers.grounds == Grounds::own_line;
  return has_strayed && !std::ranges::includes(outliers.ranks, stuck);
}

bool has_hardware_fault(const Rank& rank) {
  return rank.evidence && rank.evidence->gpu && fault_of(*rank.evidence->gpu) > GpuFault::of_node;
}

}  // namespace

void clear_waiting_gpus(const Inquiry& inquiry, Findings& findings) {
  const auto found = std::ranges::find_if(findings.verdicts, is_of_stuck_gpus);
  if (found == findings.verdicts.end()) return;
  const auto any_end = [&](const auto& holds) {
    return std::ranges::any_of(found->ends, [&](NodeId id) { return holds(inquiry.graph[id]); });
  };
  // A replay that has not started is known only from its peers, which have arrived.
  if (any_end([](const Node& end) { return end.kind != NodeKind::begin; })) return;
  // Once the awaited host has come, the GPUs need their time to catch up.
  const bool is_catching_up = inquiry.history.healthy_at > inquiry.now - inquiry.policy.stall_after &&
                              std::ranges::none_of(findings.verdicts, is_at_work, &Verdict::kind);
  if (!any_end([](const Node& end) { return has_hardware_fault(*end.rank); }) &&
      (is_catching_up || waits_for_a_host(inquiry, findings, inquiry.graph[found->ends.front()].since))) {
    findings.verdicts.erase(found);
    return;
  }
  // A GPU stands out only if most of its peers have got past it. One that does may still wait for one that
  // does not.
  const auto blends_in = [](const Node& end) { return end.lead_of_arrived.value_or(1) <= 0; };
  if (!any_end(blends_in) && !has_blind_rank(inquiry.job) && !has_stray_waiter(inquiry, found->culprits()))
    return;
  found->cause = cause::NeverStarts{found->culprits()};
  found->blame = blame::NotKnown{};
}

}  // namespace ncclwatch::judge
