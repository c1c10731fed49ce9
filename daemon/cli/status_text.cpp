#include "daemon/cli/status_text.h"

#include <fmt/format.h>

#include <boost/json/serialize.hpp>
#include <map>

#include "daemon/cli/output.h"
#include "daemon/model/text.h"
#include "daemon/model/time.h"

namespace ncclwatch::cli {

namespace json = boost::json;

std::string shown(const json::value& object, std::string_view name) {
  const json::value* field = object.as_object().if_contains(name);
  if (field == nullptr || field->is_null()) return "-";
  return field->is_string() ? model::printable(field->get_string()) : json::serialize(*field);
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

std::vector<std::string> describe_gaps(const json::value& job) {
  std::map<std::string, std::vector<int>> ranks_by_gap;
  for (const json::value& rank : job.at("ranks").as_array()) {
    for (const json::value& gap : rank.at("not_observed").as_array()) {
      const std::string text = fmt::format("{} ({})", shown(gap, "what"), shown(gap, "reason"));
      ranks_by_gap[text].push_back(rank.at("rank").to_number<int>());
    }
  }
  std::vector<std::string> lines;
  lines.reserve(ranks_by_gap.size());
  for (const auto& [gap, numbers] : ranks_by_gap) {
    lines.push_back(fmt::format("not observed on {}: {}", model::name_ranks(numbers), gap));
  }
  return lines;
}

std::string gpu_of(const json::value& rank) {
  const json::value& gpu = rank.at("gpu");
  return gpu.at("index").as_int64() < 0 ? "-" : shown(gpu, "index");
}

std::string time_since_progress(const json::value& rank) {
  const model::Time now(std::chrono::system_clock::now().time_since_epoch());
  const model::Duration age = now - model::parse_timestamp(text_at(rank, "last_progress_at")).value_or(now);
  return model::approximate(std::max(age, model::Duration::zero()));
}

std::string activity_of(const json::value& rank) {
  if (rank.at("exited").as_bool()) return "exited";
  if (const json::value& pending = rank.at("oldest_pending"); !pending.is_null()) {
    return fmt::format("{} {}", shown(pending, "stage"), shown(pending, "description"));
  }
  return text_at(rank, "nccl_version").empty() ? "has not called NCCL" : "nothing pending";
}

json::object merge_status(const std::vector<Answer>& answers) {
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

}  // namespace ncclwatch::cli
