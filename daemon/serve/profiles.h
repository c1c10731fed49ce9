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

  // Null until the job has made calls for some seconds.
  const perf::Summary* find(const std::string& job_key) const {
    const auto found = summaries.find(job_key);
    return found != summaries.end() ? found->second.get() : nullptr;
  }

  std::map<std::string, perf::SummaryPtr> summaries;  // By job key.
  std::vector<Ending> endings;                        // Recent ones, oldest first.
};

}  // namespace ncclwatch::serve
