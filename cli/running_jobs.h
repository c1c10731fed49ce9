#pragma once

#include <optional>

#include "cli/discovery.h"

// Which running job a user means, and which daemon to ask about it. `daemons` are answers to "status".
// `wanted` is a job's id, key or name, and empty fits every job.
namespace ncclwatch::cli {

struct RunningJob {
  std::filesystem::path socket;
  std::string key;
  std::string id;
};

// Throws std::runtime_error if none fits.
std::vector<RunningJob> find_jobs(const std::vector<Answer>& daemons, const std::string& wanted);

// Throws std::runtime_error if several fit. Of two daemons that watch the job, it takes one that is in touch
// with the job's other nodes.
std::optional<RunningJob> find_one_job(const std::vector<Answer>& daemons, const std::string& wanted);

// For a user whose `wanted` fits none.
std::string describe_no_job(const std::vector<Answer>& daemons, const std::string& wanted);

}  // namespace ncclwatch::cli
