#pragma once

#include <boost/json/value.hpp>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <future>
#include <string>
#include <thread>

namespace ncclwatch::cli {

// Copies what the daemon has to say about one run's jobs to standard error. It works on a thread of
// its own, so that a daemon that hangs cannot delay a signal on its way to the job.
class Reporter {
 public:
  struct Source {
    std::filesystem::path socket;
    // Of a daemon that stands by, if any. Once that has a job, it is asked in place of the other.
    std::filesystem::path standby_socket;
    std::string run_tag;
    std::string task;
  };

  // Its argument says whether other runs end their parts of the job too.
  using EndJob = std::function<void(bool is_joint)>;

  // `end_job` may be empty. It is called once, on that thread, if the daemon finds that a job hangs.
  Reporter(Source source, EndJob end_job);
  // Call once the job has ended: it reports the rest, and whether NCCL was seen at all.
  ~Reporter();
  Reporter(const Reporter&) = delete;
  Reporter& operator=(const Reporter&) = delete;

 private:
  void follow(const std::future<void>& job_ended);
  void check_standby();
  void poll(bool last);
  void report_refusal(const boost::json::value& reply);

  Source source_;
  EndJob end_job_;
  std::chrono::steady_clock::time_point began_;
  std::string log_;
  std::string refusal_;
  std::string summary_;  // Of where the time went, in the last job that has ended.
  std::int64_t last_notice_ = 0;
  bool used_nccl_ = false;
  bool daemon_lost_ = false;
  bool daemon_ever_lost_ = false;
  std::promise<void> job_ended_;
  std::thread thread_;
};

}  // namespace ncclwatch::cli
