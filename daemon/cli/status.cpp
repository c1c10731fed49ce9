#include <fmt/format.h>

#include <boost/json/serialize.hpp>
#include <map>

#include "daemon/cli/commands.h"
#include "daemon/cli/discovery.h"
#include "daemon/cli/output.h"
#include "daemon/model/text.h"

namespace ncclwatch::cli {
namespace {

namespace json = boost::json;

constexpr std::string_view kRankRow = "  {:>5} {:>8} {:>4} {:>9} {:>10} {:>8}  {:<14} {}\n";

std::string shown(const json::value& object, std::string_view name) {
  const json::value& field = object.at(name);
  if (field.is_null()) return "-";
  return field.is_string() ? model::printable(field.get_string()) : json::serialize(field);
}

std::string activity_of(const json::value& rank) {
  if (rank.at("exited").as_bool()) return "exited";
  if (const json::value& pending = rank.at("oldest_pending"); !pending.is_null()) {
    return fmt::format("{} {}", shown(pending, "stage"), shown(pending, "description"));
  }
  return text_at(rank, "nccl_version").empty() ? "has not called NCCL" : "nothing pending";
}

std::string age_of(const std::string& timestamp) {
  const model::Time now(std::chrono::system_clock::now().time_since_epoch());
  const model::Duration age = now - model::parse_timestamp(timestamp).value_or(now);
  return model::approximate(std::max(age, model::Duration::zero())) + " ago";
}

void print_ranks(const json::array& ranks) {
  fmt::print(kRankRow, "RANK", "PID", "GPU", "ISSUED", "COMPLETED", "PENDING", "LAST PROGRESS", "NOW");
  for (const json::value& rank : ranks) {
    const json::value& gpu = rank.at("gpu");
    fmt::print(kRankRow, shown(rank, "rank"), shown(rank, "pid"),
               gpu.at("index").as_int64() < 0 ? "-" : shown(gpu, "index"), shown(rank, "issued_seq"),
               shown(rank, "completed_seq"), shown(rank, "pending_operations"),
               age_of(text_at(rank, "last_progress_at")), activity_of(rank));
  }
}

void print_gaps(const json::array& ranks) {
  std::map<std::string, std::vector<int>> ranks_by_gap;
  for (const json::value& rank : ranks) {
    for (const json::value& gap : rank.at("not_observed").as_array()) {
      const std::string text = fmt::format("{} ({})", shown(gap, "what"), shown(gap, "reason"));
      ranks_by_gap[text].push_back(rank.at("rank").to_number<int>());
    }
  }
  for (const auto& [gap, numbers] : ranks_by_gap) {
    fmt::print("  not observed on {}: {}\n", model::name_ranks(numbers), gap);
  }
}

void print_job(const json::value& job) {
  const json::array& ranks = job.at("ranks").as_array();
  const std::string name = shown(job, "name");
  fmt::print("\njob {}{}: {} of {} ranks here, uid {}\n", shown(job, "id"),
             name.empty() ? "" : " (" + name + ")", ranks.size(), shown(job, "world_size"),
             shown(job, "uid"));
  if (const json::value& incident = job.at("incident"); incident.is_null()) {
    fmt::print("  no open incident\n");
  } else {
    fmt::print("  {} {}: {}\n  for the report: ncclwatch show {}\n", shown(incident, "severity"),
               shown(incident, "kind"), shown(incident, "summary"), shown(incident, "id"));
  }
  print_ranks(ranks);
  print_gaps(ranks);
}

void print_daemon(const Answer& daemon) {
  fmt::print("daemon {} on {} at {}, metrics at {}\n", shown(daemon.reply, "version"),
             shown(daemon.reply, "node"), model::printable(daemon.socket.string()),
             shown(daemon.reply, "metrics_url"));
  const json::array& jobs = daemon.reply.at("jobs").as_array();
  if (jobs.empty()) fmt::print("no jobs of yours\n");
  for (const json::value& job : jobs) print_job(job);
}

json::object merge(const std::vector<Answer>& answers) {
  json::array daemons;
  json::array jobs;
  for (const Answer& answer : answers) {
    const std::string socket = model::valid_utf8(answer.socket.string());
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

}  // namespace

int status(const Query& query) {
  const Answers daemons = status_of_all(query.socket);
  if (query.json) {
    fmt::print("{}\n", json::serialize(merge(daemons.list)));
  } else {
    for (const Answer& daemon : daemons.list) {
      if (&daemon != &daemons.list.front()) fmt::print("\n");
      print_daemon(daemon);
    }
  }
  return daemons.complete ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace ncclwatch::cli
