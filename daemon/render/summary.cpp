#include <fmt/format.h>

#include <algorithm>

#include "daemon/model/text.h"
#include "daemon/render/gaps.h"
#include "daemon/render/report.h"
#include "daemon/render/stacks.h"

namespace ncclwatch::render {
namespace {

using namespace model;
using Clauses = std::vector<std::string>;

// The first few, since the full report has them all.
std::string join_some(Clauses clauses, std::size_t most) {
  if (clauses.size() > most) {
    const std::size_t more = clauses.size() - most;
    clauses.resize(most);
    clauses.push_back(fmt::format("and {} more", more));
  }
  return fmt::format("{}", fmt::join(clauses, "; "));
}

bool is_over_without_hanging(const Incident& incident) {
  return std::ranges::none_of(
      incident.ranks, [](const Rank& rank) { return std::ranges::any_of(rank.operations, is_pending); });
}

std::string_view title_of(const Incident& incident) {
  const Verdict& verdict = incident.verdict;
  if (verdict.kind == Kind::none) return "OK";
  if (verdict.kind == Kind::straggler) return "SLOW";
  if (verdict.kind == Kind::waiting) return "WAIT";
  if (verdict.kind == Kind::mismatch && is_over_without_hanging(incident)) return "WRONG";
  return verdict.severity == Severity::critical ? "HANG" : "STALL";
}

std::string name_job(const JobInfo& job) {
  return job.name.empty() ? "job " + job.id : fmt::format("job {} ({})", job.id, job.name);
}

std::string situation(const Incident& incident) {
  const Verdict& verdict = incident.verdict;
  const auto clock = [&incident](Time time) {
    return format_utc(time, incident.wall_offset, "%H:%M:%S UTC");
  };
  const auto gpus = std::ranges::count_if(incident.ranks, [](const Rank& rank) { return !rank.exited_at; });
  std::string text;
  if (verdict.kind == Kind::none) {
    text = fmt::format("{} ranks as of {}", incident.ranks.size(), clock(incident.captured_at));
  } else if (verdict.kind == Kind::straggler) {
    text = "slowed since " + clock(verdict.since);
  } else if (verdict.kind == Kind::waiting) {
    text = "a healthy wait since " + clock(verdict.since);
  } else if (title_of(incident) == "WRONG") {
    text = fmt::format("nothing hangs, but results since {} may be corrupt", clock(verdict.since));
  } else {
    text =
        fmt::format("no progress since {}, {} GPU{} idle", clock(verdict.since), gpus, gpus == 1 ? "" : "s");
  }
  if (incident.resolved_at > incident.opened_at) text += "; ended at " + clock(*incident.resolved_at);
  return name_job(incident.job) + ": " + text;
}

std::string culprits(const Incident& incident) {
  const Verdict& verdict = incident.verdict;
  if (verdict.kind == Kind::none) return "";
  if (verdict.culprits.empty()) {
    return verdict.summary.find("no rank is at fault") != std::string::npos ? "none" : "not known";
  }
  const Rank* first = find_rank(incident.ranks, verdict.culprits.front());
  if (first == nullptr) return name_ranks(verdict.culprits);
  std::string place = fmt::format("rank {} on {}, pid {}", first->rank, first->node, first->pid);
  if (first->gpu.index >= 0) place += fmt::format(", GPU {}", first->gpu.index);
  return verdict.culprits.size() == 1 ? place : fmt::format("{}; {}", name_ranks(verdict.culprits), place);
}

std::string waiting(const Incident& incident) {
  const Verdict& verdict = incident.verdict;
  Clauses clauses;
  for (const CycleStep& step : verdict.cycle) {
    clauses.push_back(fmt::format("rank {} for rank {} in {} on {:.6}", step.rank, step.waits_for,
                                  describe(step.operation), to_string(step.operation.comm)));
  }
  if (!clauses.empty()) return join_some(clauses, 3);
  for (const Party& party : verdict.waiting) {
    clauses.push_back(fmt::format("{} in {}", name_ranks(party.ranks), describe(party.operation)));
  }
  return join_some(clauses, 2);
}

std::string where(const Incident& incident) {
  const std::vector<int>& blamed = incident.verdict.culprits;
  std::vector<std::pair<std::string, std::vector<int>>> places;
  Clauses children;
  for (const StackGroup& group : group_stacks(incident.ranks, blamed)) {
    const std::string frame = telling_frame(*group.stack);
    if (group.owner == StackOwner::main_thread) {
      auto place = std::ranges::find(places, frame, [](const auto& each) { return each.first; });
      if (place == places.end()) place = places.insert(places.end(), {frame, {}});
      place->second.insert(place->second.end(), group.ranks.begin(), group.ranks.end());
    } else if (group.owner == StackOwner::child && std::ranges::includes(blamed, group.ranks) &&
               has_own_code(*group.stack)) {
      children.push_back(fmt::format("child {}: {}", group.stack->pid, frame));
    }
  }
  Clauses clauses;
  for (auto& [frame, ranks] : places) {
    std::ranges::sort(ranks);
    clauses.push_back(fmt::format("{}: {}", name_ranks(ranks), frame));
    if (clauses.size() == 1 && !children.empty()) clauses.push_back(children.front());
  }
  return join_some(clauses, 3);
}

std::string checked(const Incident& incident) {
  const Verdict& verdict = incident.verdict;
  Clauses clauses = verdict.notes;
  Clauses clear;
  if (verdict.kind != Kind::mismatch) clear.emplace_back("no mismatch");
  if (std::ranges::none_of(incident.ranks, [](const Rank& rank) { return rank.exited_at.has_value(); })) {
    clear.emplace_back("no dead rank");
  }
  for (const NodeEvidence& node : incident.nodes) {
    const auto is_clean = [](const PortEvidence& port) { return port.moved_counters.empty(); };
    if (!node.ports.empty() && std::ranges::all_of(node.ports, is_clean)) {
      clear.push_back("no port errors on " + node.node);
    }
  }
  if (!clear.empty()) clauses.push_back(fmt::format("{}", fmt::join(clear, ", ")));
  std::string text = join_some(clauses, 3);

  Clauses unread;
  for (const auto& [gap, ranks] : gaps_in(incident)) {
    if (std::ranges::find(unread, gap.first) == unread.end()) unread.push_back(gap.first);
  }
  if (unread.empty()) return text;
  return fmt::format("{}{}not observed: {}", text, text.empty() ? "" : "; ", fmt::join(unread, ", "));
}

}  // namespace

std::string headline(const Incident& incident) {
  const Verdict& verdict = incident.verdict;
  return printable(fmt::format("{} {} {}: {}", name_job(incident.job), name_of(verdict.severity),
                               name_of(verdict.kind), verdict.summary));
}

std::string summary(const Incident& incident, std::string_view dump_path) {
  const Verdict& verdict = incident.verdict;
  std::string text;
  const auto line = [&text](std::string_view label, std::string_view content) {
    if (!content.empty()) text += fmt::format("{:<8} {}\n", label, printable(content));
  };
  line(title_of(incident), situation(incident));
  line(verdict.kind == Kind::waiting ? "AWAITED" : "CULPRIT", culprits(incident));
  line("CAUSE", fmt::format("{}: {}", name_of(verdict.kind), verdict.summary));
  line("PROOF", verdict.proof);
  line("WAITING", waiting(incident));
  line("WHERE", where(incident));
  line("CHECKED", checked(incident));
  line("NEXT", verdict.next_step);
  line("ACTION", "nothing was killed");
  line("DUMP", dump_path);
  return text;
}

}  // namespace ncclwatch::render
