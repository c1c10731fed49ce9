#include "cli/status_text.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/json/serialize.hpp>
#include <map>
#include <ranges>
#include <set>

#include "cli/output.h"
#include "lib/base/text.h"
#include "lib/base/time.h"
#include "lib/model/launcher.h"

namespace ncclwatch::cli {

namespace json = boost::json;

namespace {

// `--json` has them all.
constexpr std::size_t kMaxGroupLines = 8;
constexpr std::size_t kMaxGroupsInLine = 8;

// Null if it is null, or the daemon is too old to have it.
const json::value* field_of(const json::value& object, std::string_view name) {
  const json::value* field = object.is_object() ? object.get_object().if_contains(name) : nullptr;
  return field == nullptr || field->is_null() ? nullptr : field;
}

const json::array& list_of(const json::value& object, std::string_view name) {
  static const json::array none;
  const json::value* field = field_of(object, name);
  return field != nullptr ? field->as_array() : none;
}

model::Launchers launchers_of(const json::value& job) {
  model::Launchers launchers;
  for (const json::value& each : list_of(job, "launchers"))
    launchers.push_back({shown(each, "name"), each.at("first_rank").to_number<int>()});
  return launchers;
}

// Naming a job's only communicator by its id would say nothing.
bool names_groups(const json::value& job) {
  const json::array& groups = list_of(job, "groups");
  return groups.size() > 1 || (groups.size() == 1 && groups.front().at("name") != "");
}

std::string name_members(const json::value& group, const model::Launchers& launchers) {
  std::vector<int> ranks;
  for (const json::value& rank : list_of(group, "ranks")) ranks.push_back(rank.to_number<int>());
  const auto others = group.at("size").to_number<int>() - std::ssize(ranks);
  return name_ranks(launchers, ranks) + (others > 0 ? fmt::format(" and {} not seen here", others) : "");
}

// "group dp: ranks 0,2; ranks 1,3". One without a name is listed only while a rank waits in it.
std::vector<std::string> describe_groups(const json::value& job) {
  if (!names_groups(job)) return {};
  std::set<std::string> awaited;
  for (const json::value& rank : list_of(job, "ranks"))
    awaited.insert(shown(rank.at("oldest_pending"), "communicator"));
  const model::Launchers launchers = launchers_of(job);
  // Those that are waited in come first, so that they are never left out.
  std::map<std::pair<bool, std::string>, std::vector<std::string>> members;
  std::set<std::string> awaited_labels;
  for (const json::value& group : list_of(job, "groups")) {
    if (awaited.contains(shown(group, "id"))) awaited_labels.insert(shown(group, "label"));
  }
  for (const json::value& group : list_of(job, "groups")) {
    const std::string label = shown(group, "label");
    const bool is_awaited = awaited_labels.contains(label);
    if (is_awaited || group.at("name") != "")
      members[{!is_awaited, label}].push_back(name_members(group, launchers));
  }
  std::vector<std::string> lines;
  for (const auto& [key, all] : members | std::views::take(kMaxGroupLines)) {
    const std::size_t count = std::min(all.size(), kMaxGroupsInLine);
    lines.push_back(fmt::format("group {}: {}{}", key.second, fmt::join(all.data(), all.data() + count, "; "),
                                count < all.size() ? fmt::format("; and {} more", all.size() - count) : ""));
  }
  std::ranges::sort(lines);
  if (lines.size() < members.size())
    lines.push_back(fmt::format("and {} more groups", members.size() - lines.size()));
  return lines;
}

std::string time_since_progress(const json::value& rank) {
  const Time now(std::chrono::system_clock::now().time_since_epoch());
  const Duration age = now - parse_timestamp(text_at(rank, "last_progress_at")).value_or(now);
  return approximate(std::max(age, Duration::zero()));
}

std::string activity_of(const json::value& job, const json::value& rank) {
  if (rank.at("exited").as_bool()) return "exited";
  const json::value& pending = rank.at("oldest_pending");
  if (pending.is_null())
    return text_at(rank, "nccl_version").empty() ? "has not called NCCL" : "nothing pending";
  std::string text = fmt::format("{} {}", shown(pending, "stage"), shown(pending, "description"));
  if (names_groups(job)) text += " in " + shown(pending, "group");
  if (const json::value* site = field_of(pending, "site"); site != nullptr && *site != "")
    text += ", from " + shown(pending, "site");
  return text;
}

}  // namespace

std::string shown(const json::value& object, std::string_view name) {
  const json::value* field = field_of(object, name);
  if (field == nullptr) return "-";
  return field->is_string() ? printable(field->get_string()) : json::serialize(*field);
}

std::string describe_job(const json::value& job) {
  const std::string name = shown(job, "name");
  return fmt::format("job {}{}: {} of {} ranks here, uid {}", shown(job, "id"),
                     name.empty() ? "" : " (" + name + ")", job.at("ranks").as_array().size(),
                     shown(job, "world_size"), shown(job, "uid"));
}

std::string describe_incident(const json::value& incident) {
  return fmt::format("{} {}: {}", shown(incident, "severity"), shown(incident, "kind"),
                     shown(incident, "summary"));
}

std::vector<std::string> notes_on(const json::value& job) {
  std::vector<std::string> lines = describe_groups(job);
  if (const auto until = parse_timestamp(shown(job, "snoozed_until"))) {
    lines.push_back("snoozed until " + format_utc(*until, {}, "%F %H:%M UTC"));
  }
  if (const json::value* leader = field_of(job, "leader"); leader != nullptr && *leader != "") {
    lines.push_back("judged across nodes by " + shown(job, "leader"));
  }
  if (const json::value* missing = field_of(job.at("incident"), "missing_nodes")) {
    std::vector<std::string> nodes;
    for (const json::value& node : missing->as_array()) nodes.push_back(printable(node.as_string()));
    if (!nodes.empty()) lines.push_back("missing: " + name_nodes(nodes));
  }

  std::map<std::string, std::vector<int>> ranks_by_gap;
  for (const json::value& rank : job.at("ranks").as_array()) {
    for (const json::value& gap : rank.at("not_observed").as_array()) {
      const std::string text = fmt::format("{} ({})", shown(gap, "what"), shown(gap, "reason"));
      ranks_by_gap[text].push_back(rank.at("rank").to_number<int>());
    }
  }

  for (const auto& [gap, numbers] : ranks_by_gap) {
    lines.push_back(fmt::format("not observed on {}: {}", name_ranks(launchers_of(job), numbers), gap));
  }
  return lines;
}

std::string describe_isolation(const json::value& daemon) {
  const json::value* cluster = field_of(daemon, "cluster");
  if (cluster == nullptr || cluster->at("connected").as_bool()) return "";
  const std::string problem = shown(*cluster, "problem");
  return "etcd is out of reach, so only this node's ranks are judged" +
         (problem.empty() ? "" : ": " + problem);
}

RankRow row_of(const json::value& job, const json::value& rank) {
  const model::Launchers launchers = launchers_of(job);
  const int number = rank.at("rank").to_number<int>();
  const model::Launcher* launcher = launcher_of(launchers, number);
  const json::value& gpu = rank.at("gpu");
  // A node's daemon may be of an earlier release.
  const bool has_totals = field_of(rank, "issued_operations") != nullptr;
  const json::value* share = field_of(rank, "waiting_share");
  return {.rank = std::to_string(own_number(launchers, number)),
          .pid = shown(rank, "pid"),
          .gpu = gpu.at("index").as_int64() < 0 ? "-" : shown(gpu, "index"),
          .issued = shown(rank, has_totals ? "issued_operations" : "issued_seq"),
          .completed = shown(rank, has_totals ? "completed_operations" : "completed_seq"),
          .pending = shown(rank, "pending_operations"),
          .waiting = share != nullptr && share->is_number()
                         ? fmt::format("{:.0f}%", 100 * share->to_number<double>())
                         : "-",
          .idle = time_since_progress(rank),
          .now = (launcher != nullptr ? launcher->name + ": " : "") + activity_of(job, rank)};
}

json::object merge_status(const std::vector<Answer>& answers) {
  json::array daemons;
  json::array jobs;
  for (const Answer& answer : answers) {
    const std::string socket = valid_utf8(answer.socket.string());
    json::object daemon = answer.reply.as_object();
    for (json::value& job : daemon.at("jobs").as_array()) {
      job.as_object()["socket"] = socket;
      jobs.push_back(std::move(job));
    }
    daemon.erase("jobs");
    daemon["socket"] = socket;
    daemons.push_back(std::move(daemon));
  }
  return {{"daemons", std::move(daemons)}, {"jobs", std::move(jobs)}};
}

}  // namespace ncclwatch::cli
