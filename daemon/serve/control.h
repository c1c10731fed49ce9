#pragma once

#include <boost/json/object.hpp>
#include <functional>
#include <string>
#include <vector>

#include "daemon/cluster/rounds/gathering.h"
#include "daemon/collect/collector.h"
#include "daemon/serve/control_queue.h"
#include "daemon/serve/snooze_requests.h"
#include "lib/base/task_queue.h"

namespace ncclwatch::serve {

// Answers the command line. A request and its reply are each one JSON object on one line. The two
// programs may be of different releases, so fields may be added, but never renamed or removed.
//
//   command   request          reply
//   status                     node, version, metrics_url, pid, timers, cluster, jobs
//   incident  id (optional)    incident or null, dump_path. With no id: an open one, else the newest.
//   list                       incidents (as `ncclwatch list --json`, but one for each dump), problems
//   delivery  job (its key)    scrapes, alertmanagers (url, taken, failed); and if the job has an open
//                              incident, dump_path, stored, dump_failed and paging
//   capture   job (its key)    incident
//   trace     job (its key)    views (for each node an incident, with only the job and its ranks), history
//                              (about how many finished operations each rank may have)
//   perf      job (its key)    perf (as `ncclwatch perf --json`), or null while it has made too few calls
//   snooze    job, length      jobs (id, key, snoozed_until). `length` is a duration, or "off".
//   run       tag, after,      notices (number, text) past `after`, used_nccl. With `last`, the reply
//             last, kill       waits until all that the job did before the request has been judged. With
//             and age_ms       `kill`, the reply's `kill` turns true when the caller should end its job.
//             (optional)       `refusal` says why an agent of the caller's was refused within `age_ms`.
//             task, log        See oncall::RunLog's Reader, and its News for has_job and joint_kill.
//                              `perf` is the text to end with, once a job has ended.
//
// Any request may instead be answered with `error`.
class Control {
 public:
  // Records the job with that key soon, and hands the record over; null if the job has gone.
  using Capture = std::function<void(const std::string& job_key, std::function<void(model::IncidentPtr)>)>;
  // As Cluster::gather.
  using Gather = std::function<std::shared_ptr<const cluster::Gathering>(const std::string& job_key)>;

  Control(const NodeState& state, oncall::OnCall& on_call, const collect::Collector& collector,
          Capture capture, Gather gather, store::DumpStore& dumps, Worker& disk_reader,
          const settings::Settings& settings, std::string metrics_url);

  void handle(const Caller& caller, const std::string& request, const ControlServer::Reply& reply);

  void after_tick();

 private:
  using Reply = ControlServer::Reply;

  std::string status(const Caller& caller) const;
  void find_incident(const Caller& caller, const std::string& id, const Reply& reply);
  void list(const Caller& caller, const Reply& reply);
  std::string delivery(const Caller& caller, const std::string& job_key) const;
  const model::Job& job_of(const Caller& caller, const std::string& job_key) const;
  void capture(const Caller& caller, const std::string& job_key, const Reply& reply);
  void trace(const Caller& caller, const std::string& job_key, const Reply& reply);
  std::string profile(const Caller& caller, const std::string& job_key) const;
  void follow_run(const Caller& caller, const boost::json::object& request, const Reply& reply);
  bool wind_up(const oncall::RunLog::Reader& reader, bool may_wait);

  const NodeState& state_;
  oncall::RunLog& runs_;
  SnoozeRequests snoozes_;
  const collect::Collector& collector_;
  Capture capture_;
  Gather gather_;
  store::DumpStore& dumps_;
  const settings::Settings& settings_;
  std::string metrics_url_;
  std::vector<std::function<bool()>> deferred_;  // Each gives whether it has answered.
  // Apart, so that a disk that hangs keeps nobody from a running job.
  ControlQueue from_disk_;
  Worker composer_;
  ControlQueue from_memory_{composer_};
};

}  // namespace ncclwatch::serve
