#include "daemon/serve/status.h"

#include <algorithm>
#include <boost/json/value.hpp>

#include "daemon/serve/progress.h"
#include "lib/report/calls.h"
#include "lib/report/causes.h"
#include "lib/report/group_names.h"

namespace ncclwatch::serve {
namespace {

namespace json = boost::json;

// A poller that has been silent for this long says nothing about the present.
constexpr std::chrono::seconds kStaleAfter{2};

std::string_view stage_of(const model::Operation& operation) {
  if (operation.started_at) return "started";
  return operation.returned_at ? "returned" : "entered";
}

json::value oldest_pending(const model::Rank& rank, const report::GroupNames& groups) {
  const auto operation = std::ranges::find_if(rank.operations, model::is_pending);
  if (operation == rank.operations.end()) return nullptr;
  return json::object{
      {"type", model::name_of(operation->type)},
      {"seq", operation->seq},
      {"stage", stage_of(*operation)},
      {"description", model::describe(*operation)},
      {"communicator", to_string(operation->comm)},
      {"group", groups.label(operation->comm)},
      {"site", report::site_of(rank, *operation)},
      {"barrier", operation->is_barrier},
      {"torch_seq", operation->torch_seq != 0 ? json::value(operation->torch_seq) : json::value()}};
}

json::array not_observed(const model::Rank& rank, Time now) {
  std::vector<model::Gap> gaps = rank.gaps;
  if (!rank.exited_at && now - rank.observed_at > kStaleAfter) {
    gaps.push_back({model::GapKind::recent_gpu_progress, "the agent's polling thread has stopped running"});
  }
  if (rank.evidence) gaps.insert(gaps.end(), rank.evidence->gaps.begin(), rank.evidence->gaps.end());
  json::array list;
  for (const model::Gap& gap : gaps)
    list.push_back(json::object{{"what", to_string(gap.what)}, {"reason", gap.reason}});
  return list;
}

json::object rank_status(const model::Rank& rank, const model::Snapshot& snapshot,
                         const report::GroupNames& groups, const perf::Summary* summary) {
  const perf::RankWait* wait = summary != nullptr ? find_wait(*summary, rank.rank) : nullptr;
  const model::Position position = main_position(rank);
  const model::Position total = total_position(rank);
  return {{"rank", rank.rank},
          {"local_rank", rank.local_rank},
          {"pid", rank.pid},
          {"exited", rank.exited_at.has_value()},
          {"gpu", json::object{{"index", rank.gpu.index}, {"uuid", rank.gpu.uuid}}},
          {"nccl_version", rank.nccl_version},
          {"issued_seq", position.issued},
          {"completed_seq", sees_gpu(rank) ? json::value(position.completed) : json::value()},
          {"issued_operations", total.issued},
          {"completed_operations", sees_gpu(rank) ? json::value(total.completed) : json::value()},
          {"pending_operations", pending_operations(rank)},
          {"oldest_pending", oldest_pending(rank, groups)},
          {"last_progress_at", format_timestamp(rank.last_progress_at, snapshot.wall_offset)},
          {"waiting_share", wait != nullptr ? json::value(wait->percent / 100.0) : json::value()},
          {"tracking", model::name_of(rank.tracking)},
          {"not_observed", not_observed(rank, snapshot.taken_at)}};
}

json::array group_status(const model::Job& job, const report::GroupNames& names) {
  json::array groups;
  for (const model::Group& group : model::groups_of(job.ranks)) {
    groups.push_back(json::object{{"id", to_string(group.id)},
                                  {"name", group.name},
                                  {"label", names.label(group.id)},
                                  {"size", group.size},
                                  {"ranks", json::array(group.ranks.begin(), group.ranks.end())}});
  }
  return groups;
}

json::array launcher_status(const model::JobInfo& job) {
  json::array launchers;
  for (const model::Launcher& launcher : job.launchers)
    launchers.push_back(json::object{{"name", launcher.name}, {"first_rank", launcher.first_rank}});
  return launchers;
}

json::value incident_status(const NodeState& state, const model::Job& job,
                            const model::IncidentPtr& incident) {
  if (incident == nullptr) return nullptr;
  const model::Verdict& verdict = incident->verdict;
  return json::object{
      {"id", incident->id},
      {"kind", model::name_of(verdict.kind)},
      {"severity", model::name_of(verdict.severity)},
      {"alerting", state.on_call.is_alerting(job, *incident, state.snapshot.taken_at)},
      {"culprits", json::array(verdict.culprits().begin(), verdict.culprits().end())},
      {"missing_nodes", json::array(verdict.missing_nodes().begin(), verdict.missing_nodes().end())},
      {"summary", report::words_of(verdict).summary}};
}

std::string leader_of(const NodeState& state, const model::Job& job) {
  const bool has_one = state.cluster && state.cluster->leaders.contains(job.info.key);
  return has_one ? state.cluster->leaders.at(job.info.key) : "";
}

}  // namespace

json::value snoozed_until(const NodeState& state, const model::JobInfo& job) {
  const std::optional<Time> until = state.on_call.snoozes.until(job, state.snapshot.taken_at);
  if (!until) return nullptr;
  return json::string(format_timestamp(*until, state.snapshot.wall_offset));
}

json::value cluster_status(const NodeState& state) {
  if (!state.cluster) return nullptr;
  return json::object{{"connected", state.cluster->connected}, {"problem", state.cluster->problem}};
}

json::array job_status(const NodeState& state, const Caller& caller) {
  json::array jobs;
  for (const model::Job& job : state.snapshot.jobs) {
    const model::IncidentPtr incident = state.open_incident(job.info.key);
    // Its ranks on other nodes can hang after those on this one have exited.
    if (!caller.may_see(job.info.uid) || (model::has_ended(job) && incident == nullptr)) continue;
    const report::GroupNames groups(job.ranks, job.info.launchers);
    json::array ranks;
    for (const model::Rank& rank : job.ranks)
      ranks.push_back(rank_status(rank, state.snapshot, groups, state.profiles.current(job.info.key)));
    jobs.push_back(json::object{{"id", job.info.id},
                                {"key", job.info.key},
                                {"name", job.info.name},
                                {"launcher", job.info.launcher},
                                {"uid", job.info.uid},
                                {"world_size", job.info.world_size},
                                {"restart", job.info.restart},
                                {"leader", leader_of(state, job)},
                                {"snoozed_until", snoozed_until(state, job.info)},
                                {"incident", incident_status(state, job, incident)},
                                {"launchers", launcher_status(job.info)},
                                {"groups", group_status(job, groups)},
                                {"ranks", std::move(ranks)}});
  }
  return jobs;
}

}  // namespace ncclwatch::serve
