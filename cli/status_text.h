#pragma once

#include <boost/json/value.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "cli/discovery.h"

// What `status` and `top` both say about daemons' replies. All text is safe for a terminal.
namespace ncclwatch::cli {

// A field as text; "-" if it is null, or the daemon is too old to have it.
std::string shown(const boost::json::value& object, std::string_view name);

// "job 48211 (llama-sft): 4 of 4 ranks here, uid 1000"
std::string describe_job(const boost::json::value& job);

// "critical host_stuck: rank 3 has not called AllGather"
std::string describe_incident(const boost::json::value& incident);

// Lines on a job's groups, its snooze and its other nodes, and on what cannot be seen of its ranks.
std::vector<std::string> notes_on(const boost::json::value& job);

// Empty unless the daemon should reach etcd and cannot.
std::string describe_isolation(const boost::json::value& daemon);

// The cells of a table's row.
struct RankRow {
  std::string rank;  // As its own launcher numbers it.
  std::string pid;
  std::string gpu;
  std::string issued;
  std::string completed;
  std::string pending;
  std::string waiting;
  std::string idle;
  std::string now;  // It begins with the launcher's name, if the job has several.
};
RankRow row_of(const boost::json::value& job, const boost::json::value& rank);

// {"daemons": [...], "jobs": [...]}
boost::json::object merge_status(const std::vector<Answer>& answers);

}  // namespace ncclwatch::cli
