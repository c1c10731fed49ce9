// NCCL also warns of much that it gets over, above all at start-up. Only what belongs to the stall is noted.
#include "lib/judge/rules/warnings.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <utility>

#include "lib/model/nccl_warning.h"

namespace ncclwatch::judge {
namespace {

constexpr std::size_t kMaxNotes = 3;
// Operations that need neither that port nor that peer may still finish after it has failed.
constexpr Duration kLeadOfFailures = std::chrono::seconds(2);

bool has_failed(const Rank& rank) {
  return std::ranges::any_of(rank.communicators, std::identity(), &Communicator::error);
}

bool has_got_over(const Rank& rank, const NcclWarning& warning) {
  return !has_failed(rank) && std::ranges::any_of(rank.operations, [&warning](const Operation& operation) {
    return operation.completed_at > warning.at;
  });
}

// The one that says most, and of those the newest.
const NcclWarning* telling_warning(const Rank& rank, const Verdict& verdict) {
  Time began = std::min(verdict.since, rank.last_progress_at);
  if (verdict.operation) began = std::min(began, verdict.operation->entered_at);
  const bool only_waits = !verdict.culprits().empty() && !is_culprit(verdict, rank.rank) && !has_failed(rank);
  const NcclWarning* telling = nullptr;
  for (const NcclWarning& warning : rank.warnings) {
    const bool is_failure = warning.kind != WarningKind::unknown && weight_of(warning) > 0;
    const bool belongs = is_failure ? warning.at >= began - kLeadOfFailures
                                    : warning.at >= began && !only_waits && !has_got_over(rank, warning);
    if (belongs && (telling == nullptr || weight_of(warning) >= weight_of(*telling))) telling = &warning;
  }
  return telling;
}

// Ranks warn alike of one thing, each with its own peer and numbers.
auto gist_of(const NcclWarning& warning) {
  std::string words = warning.kind == WarningKind::unknown ? warning.text : "";
  std::erase_if(words, [](unsigned char letter) { return std::isxdigit(letter) != 0; });
  return std::tuple(warning.kind, warning.status, std::move(words));
}

}  // namespace

void note_warnings(const Job& job, const Verdict& verdict, std::vector<Note>& notes) {
  // Its `since` lies far back, and nothing has stopped.
  if (verdict.kind == Kind::straggler) return;
  std::map<std::pair<bool, decltype(gist_of({}))>, std::size_t> places;
  std::vector<note::NcclWarned> groups;
  for (const Rank& rank : job.ranks) {
    const NcclWarning* warning = rank.warnings.empty() ? nullptr : telling_warning(rank, verdict);
    if (warning == nullptr) continue;
    const auto [place, is_new] =
        places.try_emplace({is_culprit(verdict, rank.rank), gist_of(*warning)}, groups.size());
    if (is_new) groups.push_back({{}, *warning});
    groups[place->second].ranks.push_back(rank.rank);
  }
  std::ranges::stable_sort(groups, std::greater(), [&verdict](const note::NcclWarned& group) {
    return std::pair(is_culprit(verdict, group.ranks.front()), weight_of(group.warning));
  });
  if (groups.size() > kMaxNotes) groups.resize(kMaxNotes);
  for (note::NcclWarned& group : groups) notes.emplace_back(std::move(group));
}

}  // namespace ncclwatch::judge
