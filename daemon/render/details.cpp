#include <fmt/format.h>

#include <algorithm>

#include "daemon/model/text.h"
#include "daemon/render/gaps.h"
#include "daemon/render/report.h"
#include "daemon/render/stacks.h"

namespace ncclwatch::render {
namespace {

using namespace model;

// incident.json has the rest.
constexpr std::size_t kFinishedShown = 4;
constexpr std::size_t kPendingShown = 8;
constexpr std::size_t kFramesShown = 24;

class Page {
 public:
  explicit Page(std::string start) : text_(std::move(start)) {}

  // The heading appears only if a line follows it.
  void section(std::string heading) { heading_ = std::move(heading); }

  template <typename... Arguments>
  void line(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    if (!heading_.empty()) text_ += "\n" + printable(heading_) + "\n";
    heading_.clear();
    text_ += "  " + printable(fmt::format(format, std::forward<Arguments>(arguments)...)) + "\n";
  }

  const std::string& text() const { return text_; }

 private:
  std::string text_;
  std::string heading_;
};

std::string locate(const Operation& operation) {
  return fmt::format("{} on {}", describe(operation), to_string(operation.comm));
}

std::string_view progress_of(const Operation& operation) {
  if (!is_pending(operation)) return operation.gpu_observed ? "finished" : "returned";
  if (!operation.returned_at && operation.graph_site == 0) return "in the call";
  return operation.started_at ? "started" : "queued";
}

void add_sides(Page& page, const Verdict& verdict) {
  page.section("First difference");
  if (verdict.sides.empty()) return;
  const auto row = [&](std::string_view label, const auto& cell_of) {
    std::string cells;
    for (const Party& side : verdict.sides) cells += fmt::format("{:<19} ", cell_of(side));
    page.line("{:<10} {}", label, cells.substr(0, cells.find_last_not_of(' ') + 1));
  };
  row("", [](const Party& side) { return name_ranks(side.ranks); });
  row("position", [](const Party& side) { return side.operation.seq; });
  row("operation", [](const Party& side) { return name_of(side.operation.type); });
  row("count", [](const Party& side) { return side.operation.count; });
  row("type", [](const Party& side) { return name_of(side.operation.dtype); });
  row("reduction", [](const Party& side) { return name_of(side.operation.reduction); });
  row("root/peer", [](const Party& side) {
    return side.operation.peer < 0 ? "none" : std::to_string(side.operation.peer);
  });
}

void add_waits(Page& page, const Verdict& verdict) {
  page.section("Cycle");
  for (const CycleStep& step : verdict.cycle) {
    page.line("rank {} waits for rank {} in {}", step.rank, step.waits_for, locate(step.operation));
  }
  page.section("Waiting");
  for (const Party& party : verdict.waiting)
    page.line("{} in {}", name_ranks(party.ranks), locate(party.operation));
}

std::string_view name_owner(StackOwner owner) {
  switch (owner) {
    case StackOwner::main_thread:
      return "main thread";
    case StackOwner::other_thread:
      return "another thread";
    case StackOwner::child:
      return "a child process";
  }
  return {};
}

void add_frames(Page& page, std::string_view language, const std::vector<std::string>& frames) {
  for (std::size_t at = 0; at < std::min(frames.size(), kFramesShown); ++at) {
    page.line("{:<7} {}", at == 0 ? language : "", frames[at]);
  }
  if (frames.size() > kFramesShown) page.line("{:<7} and {} more", "", frames.size() - kFramesShown);
}

void add_threads(Page& page, std::string_view label, const std::vector<ThreadEvidence>& threads) {
  for (const ThreadEvidence& thread : threads) {
    std::string wait(name_of(thread.wait));
    for (const std::string& detail : {thread.target, thread.mount, thread.wait_channel}) {
      if (!detail.empty()) wait += ", " + detail;
    }
    page.line("{} {} ({}): state {}, {:.0f}% CPU, {}", label, thread.tid, thread.name, thread.state,
              100 * thread.cpu_cores, wait);
  }
}

void add_evidence(Page& page, const RankEvidence& evidence) {
  add_threads(page, "thread", evidence.own_threads);
  add_threads(page, "child", evidence.children);
  if (evidence.gpu && evidence.gpu->utilisation_percent) {
    page.line("GPU utilisation {}%", *evidence.gpu->utilisation_percent);
  }
  if (evidence.gpu && evidence.gpu->power_watts) page.line("GPU power {} W", *evidence.gpu->power_watts);
  if (evidence.exit && evidence.exit->code) page.line("exit code {}", *evidence.exit->code);
  if (evidence.exit && evidence.exit->signal) {
    page.line("killed by signal {}{}", *evidence.exit->signal,
              evidence.exit->oom_killed ? ", out of memory" : "");
  }
}

void add_operations(Page& page, const Rank& rank, Time now) {
  const auto first_pending = std::ranges::find_if(rank.operations, is_pending);
  const std::size_t pending_at = first_pending - rank.operations.begin();
  const std::size_t end = std::min(rank.operations.size(), pending_at + kPendingShown);
  for (std::size_t at = pending_at - std::min(pending_at, kFinishedShown); at < end; ++at) {
    const Operation& operation = rank.operations[at];
    page.line("{:>7} ago  {:<11}  {}", approximate(std::max(now - operation.entered_at, Duration::zero())),
              progress_of(operation), locate(operation));
  }
  if (end < rank.operations.size()) page.line("and {} more", rank.operations.size() - end);
}

void add_rank(Page& page, const Rank& rank, Time now) {
  page.section(fmt::format("Rank {} on {}, pid {} ({}){}", rank.rank, rank.node, rank.pid, rank.program,
                           rank.exited_at ? ", exited" : ""));
  if (rank.nccl_version.empty()) {
    page.line("has not called NCCL");
  } else {
    page.line("GPU {} {} {}", rank.gpu.index, rank.gpu.uuid, rank.gpu.pci_bus_id);
    page.line("NCCL {} from {}; tracking: {}", rank.nccl_version, rank.nccl_path, name_of(rank.tracking));
  }
  for (const Communicator& view : rank.communicators) {
    const Position position = position_in(view, Channel());
    page.line("communicator {}{}: member {} of {}, {}; collectives: {} issued, {} finished",
              to_string(view.id), view.nccl_hash.empty() ? "" : " (commHash " + view.nccl_hash + ")",
              view.rank, view.size, name_of(view.state), position.issued, position.completed);
  }
  if (rank.evidence) add_evidence(page, *rank.evidence);
  add_operations(page, rank, now);
}

}  // namespace

std::string full_report(const Incident& incident, std::string_view dump_path) {
  const Verdict& verdict = incident.verdict;
  Page page(summary(incident, dump_path));
  add_sides(page, verdict);
  add_waits(page, verdict);
  page.section("Hardware and settings");
  for (const std::string& note : verdict.notes) page.line("{}", note);
  page.section("Not observed");
  for (const auto& [gap, ranks] : gaps_in(incident)) {
    page.line("{}{}: {}", gap.first, ranks.empty() ? "" : " of " + name_ranks(ranks), gap.second);
  }
  for (const StackGroup& group : group_stacks(incident.ranks, verdict.culprits)) {
    page.section(fmt::format("Stack of {}, {}", name_ranks(group.ranks), name_owner(group.owner)));
    add_frames(page, "Python", group.stack->python);
    add_frames(page, "native", group.stack->native);
  }
  for (const Rank& rank : incident.ranks) add_rank(page, rank, incident.captured_at);
  return page.text();
}

}  // namespace ncclwatch::render
