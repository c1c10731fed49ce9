#pragma once

#include <map>
#include <string>

#include "lib/perf/summary.h"

namespace ncclwatch::serve {

// Where the jobs' time goes.
struct Profiles {
  // The last words of an `ncclwatch run`.
  struct Ending {
    unsigned uid = 0;
    std::string run_tag;
    std::string task;  // That of rank 0, so that a job's log has them once.
    std::string text;
    Time at;
  };

  struct Profile {
    perf::SummaryPtr summary;              // Null until the job has made calls for some seconds.
    std::optional<Duration> standing_for;  // Set if it has finished none for unusually long.
  };

  // Null unless it says what the job does now.
  const perf::Summary* current(const std::string& job_key) const {
    const auto found = jobs.find(job_key);
    return found != jobs.end() && !found->second.standing_for ? found->second.summary.get() : nullptr;
  }

  std::map<std::string, Profile> jobs;  // By job key.
  std::vector<Ending> endings;          // Recent ones, oldest first.
};

}  // namespace ncclwatch::serve
