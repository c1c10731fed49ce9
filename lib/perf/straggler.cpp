#include "lib/perf/straggler.h"

#include <climits>
#include <ranges>

namespace ncclwatch::perf {
namespace {

// In a step. Less is within the error of the pollers on a busy node.
constexpr Duration kLate = std::chrono::milliseconds(20);

// Its last finished one of that call, or else of any.
const model::Operation* last_operation(const model::Rank& rank, const Call& call) {
  const model::Operation* found = nullptr;
  for (const model::Operation& operation : std::views::reverse(rank.operations)) {
    if (!operation.completed_at) continue;
    if (operation.site == call.site && operation.type == call.type) return &operation;
    if (found == nullptr) found = &operation;
  }
  return found;
}

}  // namespace

std::optional<model::Verdict> straggler_in(const Summary& summary, const model::Job& job,
                                           const model::Policy& policy, Time now) {
  const Conclusion& found = summary.conclusion;
  const Duration lateness = per_step(summary, found.cost);
  if ((found.kind != Kind::slow_rank && found.kind != Kind::slow_stage) || lateness < kLate)
    return std::nullopt;
  const Time lately = now - std::max(page_after_for(policy, job.info.page_after) / 3, 2 * summary.step);
  std::vector<int> culprits;
  const model::Operation* operation = nullptr;
  for (const model::Rank& rank : job.ranks) {
    if (rank.exited_at || rank.last_progress_at < lately ||
        !std::ranges::binary_search(found.ranks, rank.rank))
      continue;
    culprits.push_back(rank.rank);
    if (operation == nullptr) operation = last_operation(rank, found.call);
  }
  if (operation == nullptr) return std::nullopt;
  return model::Verdict{
      .kind = model::Kind::straggler,
      .severity = model::Severity::info,
      .blame = model::blame::Ranks{std::move(culprits)},
      .cause =
          model::cause::Straggler{static_cast<int>(std::min<std::int64_t>(found.cost / lateness, INT_MAX)),
                                  lateness, found.cost, summary.span},
      .operation = *operation,
      .since = summary.until - summary.span};
}

}  // namespace ncclwatch::perf
