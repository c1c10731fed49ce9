#include "lib/perf/words.h"

#include <fmt/core.h>

#include "lib/base/strings.h"
#include "lib/base/text.h"

namespace ncclwatch::perf {
namespace {

constexpr double kNotable = 0.1;

std::string percent(const Summary& summary, Duration time) {
  return fmt::format("{:.0f}%", 100 * share_of(summary, time));
}

std::string at_line(const std::string& line) {
  if (line.empty()) return "";
  return (line.starts_with("the ") ? " in " : " at ") + line;
}

std::string in_group(const std::string& group) {
  return group.empty() ? "" : " of group " + group;
}

std::string headline(const Summary& summary, const model::JobInfo& job) {
  const Conclusion& found = summary.conclusion;
  const std::string ranks = name_ranks(job.launchers, found.ranks);
  const std::string nodes = name_nodes(found.nodes);
  const std::string cost = fmt::format("{} of the time, {} a step", percent(summary, found.cost),
                                       name_time(per_step(summary, found.cost)));
  switch (found.kind) {
    case Kind::slow_rank:
      return fmt::format("slow rank: the others wait for {} on {} for {}", ranks, nodes, cost);
    case Kind::slow_stage:
      return fmt::format("slow stage: the other stages wait for {} on {} for {}", ranks, nodes, cost);
    case Kind::turns:
      return fmt::format("taking turns: {} are late in turn, so each waits for {}", ranks, cost);
    case Kind::slow_group:
      return fmt::format("slow group: slow transfers among {} on {} take {}", ranks, nodes, cost);
    case Kind::slow_node:
      return fmt::format("slow node: slow transfers in the groups that touch {} take {}", nodes, cost);
    case Kind::undecided:
      if (found.ranks.empty()) return "undecided: too few steps so far, or one long pause";
      return fmt::format("undecided: the others waited {} for {}, but too seldom to call it a habit",
                         approximate(found.cost), ranks);
    case Kind::none:
      break;
  }
  return job.server ? "no conclusion is drawn for a server, whose ranks wait for requests"
                    : "nothing stands out: no rank, stage or group is seen to cost a tenth of the time";
}

std::string between(const Conclusion& found) {
  if (found.line.empty() || found.after.empty()) return "between its calls to NCCL";
  if (found.line == found.after) return fmt::format("between one call{} and the next", at_line(found.line));
  return fmt::format("between {} and {}", found.after, found.line);
}

std::string detail(const Summary& summary) {
  const Conclusion& found = summary.conclusion;
  const std::string call =
      fmt::format("{}{}{}", found.call.is_two_way ? "SendRecv" : model::name_of(found.call.type),
                  in_group(found.group), at_line(found.line));
  if (found.kind == Kind::slow_rank || found.kind == Kind::slow_stage) {
    if (found.side == Side::unknown) return "the time is lost " + between(found);
    return fmt::format("the {} is late, {}", found.side == Side::gpu ? "GPU" : "host", between(found));
  }
  if (found.kind == Kind::turns)
    return fmt::format("they wait most in {}; look for inputs of uneven length, or garbage collection", call);
  if (found.kind == Kind::slow_group || found.kind == Kind::slow_node) {
    return found.slowdown > 0
               ? fmt::format("{} takes {:.1f} times as long as on like groups", call, found.slowdown)
               : call + " takes far longer than on like groups";
  }
  const Row& row = summary.rows.front();
  const bool is_bubble =
      found.kind == Kind::none && summary.has_stages && share_of(summary, summary.waiting) >= kNotable;
  return fmt::format("most time in NCCL goes to {}{}{}{}", name_operation(row), in_group(row.group),
                     at_line(row.line),
                     is_bubble ? "; waiting that all stages share is the pipeline's bubble" : "");
}

}  // namespace

std::array<std::string, 3> lines_of(const Summary& summary, const model::JobInfo& job) {
  const std::string partial =
      std::ssize(summary.ranks) < job.world_size
          ? fmt::format("; only {} of {} ranks were measured", summary.ranks.size(), job.world_size)
          : "";
  const std::string pause = share_of(summary, summary.pause) >= kNotable
                                ? fmt::format("; a pause of {} is left out", approximate(summary.pause))
                                : "";
  return {headline(summary, job) + partial, detail(summary),
          fmt::format(
              "over {}, in steps of {}, the average rank waited for {} of the time and transferred for {}",
              approximate(summary.span), name_time(summary.step), percent(summary, summary.waiting),
              percent(summary, summary.transfer)) +
              pause};
}

std::string name_group(const Row& row) {
  return row.group.empty() ? counted(row.group_size, "rank") : row.group;
}

std::string_view name_operation(const Row& row) {
  return row.is_two_way ? "SendRecv" : model::name_of(row.type);
}

std::string name_time(Duration time) {
  const double milliseconds = 1000 * seconds(time);
  if (milliseconds >= 999.5) return approximate(time);
  return milliseconds < 1 ? fmt::format("{:.2f} ms", milliseconds) : fmt::format("{:.3g} ms", milliseconds);
}

}  // namespace ncclwatch::perf
