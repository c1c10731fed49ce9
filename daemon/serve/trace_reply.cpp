#include "daemon/serve/trace_reply.h"

#include <fmt/core.h>

#include <algorithm>

#include "daemon/cluster/rounds/abridge.h"
#include "lib/model/json.h"

namespace ncclwatch::serve {
namespace {

using model::Incident;

// The finished operations of all ranks together, and the least for each.
constexpr std::size_t kHistoryOfJob = 256 * model::kKeptHistory;
constexpr std::size_t kMinHistory = 4;
// Further nodes are left out.
constexpr std::size_t kMaxReplyBytes = 48 << 20;

std::string json_of(Incident view, std::size_t history) {
  for (model::Rank& rank : view.ranks) {
    if (history < model::kKeptHistory) rank.operations = cluster::recent_of(rank.operations, history);
    std::erase_if(rank.sites, [&rank](const model::CallSite& site) {
      return std::ranges::count(rank.operations, site.id, &model::Operation::site) == 0;
    });
    for (model::Communicator& communicator : rank.communicators) communicator.positions.clear();
    rank.environment.clear();
    rank.past = {};
    rank.evidence.reset();
  }
  return to_json(view, {}, {});
}

std::optional<Incident> view_in(const cluster::Overheard& heard, const std::string& node,
                                const Incident& own) try {
  model::Job job = cluster::decode<cluster::Report>(heard.report, heard.arrived_at).job;
  if (tenant_of(job.info) != tenant_of(own.job)) return std::nullopt;
  Incident view{{.job = own.job}, {}, {node, heard.arrived_at}, own.wall_offset};
  view.ranks = std::move(job.ranks);
  return view;
} catch (const cluster::BadMessage&) {
  return std::nullopt;  // The leader logs it.
}

}  // namespace

std::string trace_reply(const Incident& own, const std::map<std::string, cluster::Overheard>& reports) {
  const std::size_t ranks = reports.empty() ? own.ranks.size() : own.job.world_size;
  const std::size_t history =
      std::clamp(kHistoryOfJob / std::max<std::size_t>(ranks, 1), kMinHistory, model::kKeptHistory);
  // Its own report is of nearly the same moment as the others, and was delayed about as much.
  const auto own_report = reports.find(own.node);
  const std::optional<Incident> reported =
      own_report != reports.end() ? view_in(own_report->second, own.node, own) : std::nullopt;
  std::string views = json_of(reported.value_or(own), history);
  for (const auto& [node, heard] : reports) {
    if (node == own.node || views.size() > kMaxReplyBytes) continue;
    if (std::optional<Incident> view = view_in(heard, node, own))
      views += "," + json_of(std::move(*view), history);
  }
  return fmt::format(R"({{"history":{},"views":[{}]}})", history, views);
}

}  // namespace ncclwatch::serve
