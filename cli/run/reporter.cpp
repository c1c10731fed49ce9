#include "cli/run/reporter.h"

#include <fmt/core.h>

#include "cli/client.h"
#include "cli/output.h"
#include "cli/run/launch.h"

namespace ncclwatch::cli {
namespace {

constexpr std::chrono::milliseconds kPollPeriod{500};
// A daemon that hangs delays the end of the run by at most these two. The last reply waits for other nodes.
constexpr std::chrono::seconds kReplyTimeout{5};
constexpr std::chrono::seconds kLastReplyTimeout{7};
// The job starts before the reporter, so we also ask about refusals from this much earlier.
constexpr std::chrono::seconds kHeadStart{1};

}  // namespace

Reporter::Reporter(Source source, EndJob end_job)
    : source_(std::move(source)),
      end_job_(std::move(end_job)),
      began_(std::chrono::steady_clock::now() - kHeadStart),
      thread_([this, ended = job_ended_.get_future()] { follow(ended); }) {}

Reporter::~Reporter() {
  job_ended_.set_value();
  thread_.join();
}

void Reporter::follow(const std::future<void>& job_ended) {
  log_ = name_own_log();
  while (job_ended.wait_for(kPollPeriod) == std::future_status::timeout) poll(false);
  poll(true);
  write_to_stderr(summary_);
  // A job can hang before its first call.
  if (!used_nccl_ && last_notice_ == 0 && !daemon_ever_lost_ && refusal_.empty()) {
    say("the command made no NCCL call that the agent could see, so nothing was watched. If it does use "
        "NCCL, that is linked statically, or runs where LD_PRELOAD does not reach (a container, another "
        "node)");
  }
}

void Reporter::check_standby() {
  if (source_.standby_socket.empty()) return;
  try {
    const boost::json::object request{
        {"command", "run"}, {"tag", source_.run_tag}, {"task", source_.task}, {"log", log_}};
    if (!ask(source_.standby_socket, request, kReplyTimeout).as_object().contains("has_job")) return;
    source_.socket = source_.standby_socket;
    last_notice_ = 0;
  } catch (const std::exception& error) {
    say(fmt::format("{}; the job is judged on this node alone", error.what()));
  }
  source_.standby_socket.clear();
}

void Reporter::poll(bool last) {
  check_standby();
  boost::json::object request{{"command", "run"},
                              {"tag", source_.run_tag},
                              {"task", source_.task},
                              {"log", log_},
                              {"after", last_notice_}};
  request["age_ms"] = (std::chrono::steady_clock::now() - began_) / std::chrono::milliseconds(1);
  if (last) request["last"] = true;
  if (end_job_) request["kill"] = true;
  try {
    const boost::json::value reply = ask(source_.socket, request, last ? kLastReplyTimeout : kReplyTimeout);
    if (std::exchange(daemon_lost_, false)) say("the daemon answers again");
    used_nccl_ |= reply.at("used_nccl").as_bool();
    for (const boost::json::value& notice : reply.at("notices").as_array()) {
      write_to_stderr(text_at(notice, "text"));
      last_notice_ = notice.at("number").as_int64();
    }
    report_refusal(reply);
    if (reply.as_object().contains("perf")) summary_ = text_at(reply, "perf");
    if (end_job_ && reply.at("kill").as_bool())
      std::exchange(end_job_, nullptr)(reply.as_object().contains("joint_kill"));
  } catch (const std::exception& error) {
    if (!std::exchange(daemon_lost_, true)) {
      say(fmt::format("{}; {}", error.what(),
                      last ? "the job's end was not watched" : "the job runs on unwatched"));
    }
    daemon_ever_lost_ = true;
  }
}

// Says it once, and says "a process of yours": the daemon knows the user of a refused agent, but not its run.
void Reporter::report_refusal(const boost::json::value& reply) {
  if (!refusal_.empty() || !reply.as_object().contains("refusal")) return;
  refusal_ = text_at(reply, "refusal");
  say("the daemon has refused the agent in a process of yours, which is not watched: " + refusal_);
}

}  // namespace ncclwatch::cli
