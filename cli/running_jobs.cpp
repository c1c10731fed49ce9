#include "cli/running_jobs.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "cli/output.h"

namespace ncclwatch::cli {
namespace {

namespace json = boost::json;

struct Listed : RunningJob {
  const json::object* status = nullptr;
};

std::vector<Listed> fitting(const std::vector<Answer>& daemons, const std::string& wanted) {
  std::vector<Listed> found;
  for (const Answer& daemon : daemons) {
    for (const json::value& job : daemon.reply.at("jobs").as_array()) {
      const RunningJob running{daemon.socket, text_at(job, "key"), text_at(job, "id")};
      if (wanted.empty() || wanted == running.id || wanted == running.key || wanted == text_at(job, "name"))
        found.push_back({running, &job.as_object()});
    }
  }
  return found;
}

}  // namespace

std::vector<RunningJob> find_jobs(const std::vector<Answer>& daemons, const std::string& wanted) {
  const std::vector<Listed> found = fitting(daemons, wanted);
  if (found.empty()) throw std::runtime_error(describe_no_job(daemons, wanted));
  return {found.begin(), found.end()};
}

std::optional<RunningJob> find_one_job(const std::vector<Answer>& daemons, const std::string& wanted) {
  std::vector<Listed> found = fitting(daemons, wanted);
  // Anyone can name a job after another's key, so a key goes first.
  if (std::ranges::count(found, wanted, &RunningJob::key) > 0)
    std::erase_if(found, [&wanted](const Listed& job) { return job.key != wanted; });
  // Each daemon makes its own keys, so it is the process that shows a job to be the same.
  std::map<std::int64_t, Listed> by_pid;
  for (const Listed& job : found) {
    const std::int64_t pid = job.status->at("ranks").at(0).at("pid").as_int64();
    if (!by_pid.contains(pid) || job.status->at("leader") != "") by_pid[pid] = job;
  }
  if (by_pid.empty()) return std::nullopt;
  if (by_pid.size() == 1) return static_cast<const RunningJob&>(by_pid.begin()->second);
  std::vector<std::string> names;
  names.reserve(by_pid.size());
  for (const auto& [pid, job] : by_pid)
    names.push_back(fmt::format("{} ({}, key {})", job.id, text_at(*job.status, "name"), job.key));
  throw std::runtime_error(fmt::format("several jobs fit: {}; give one's id or key", fmt::join(names, ", ")));
}

std::string describe_no_job(const std::vector<Answer>& daemons, const std::string& wanted) {
  std::vector<std::string> ids;
  for (const Listed& job : fitting(daemons, "")) ids.push_back(job.id);
  if (ids.empty()) return "no job of yours is running";
  return fmt::format("no job \"{}\" is running; yours are {}", wanted, fmt::join(ids, ", "));
}

}  // namespace ncclwatch::cli
