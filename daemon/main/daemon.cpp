#include "daemon/main/daemon.h"

#include <spdlog/async.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>
#include <sys/utsname.h>

#include <algorithm>
#include <boost/asio/io_context.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <csignal>
#include <cstdlib>

#include "daemon/main/control.h"
#include "daemon/main/watchdog.h"
#include "daemon/model/text.h"
#include "daemon/serve/http_server.h"

namespace ncclwatch::main {
namespace {

namespace asio = boost::asio;
using Error = boost::system::error_code;

constexpr std::chrono::milliseconds kTickPeriod{100};
// At exit; after it, what a hanging disk has not taken is given up.
constexpr std::chrono::seconds kPatienceWithDisk{5};
constexpr int kMostEventsAtExit = 4096;
constexpr std::size_t kQueuedLogLines = 256;

// Proof takes half a second to confirm, so seeing the first call a little late delays no verdict much.
constexpr std::chrono::milliseconds kRestingTickPeriod{250};
constexpr std::chrono::seconds kRestAfter{1};

bool is_at_rest(const model::Snapshot& snapshot) {
  const auto rests = [&snapshot](const model::Rank& rank) {
    return !rank.exited_at && snapshot.taken_at - rank.last_progress_at > kRestAfter &&
           model::has_finished_all(rank);
  };
  return !snapshot.jobs.empty() && std::ranges::all_of(snapshot.jobs, [&rests](const model::Job& job) {
    return std::ranges::all_of(job.ranks, rests);
  });
}

class Daemon {
 public:
  Daemon(asio::io_context& io, const settings::Settings& settings, DumpWriter& writer, Worker& reader)
      : io_(io),
        signals_(io, SIGTERM, SIGINT),
        timer_(io),
        watchdog_(io, settings, writer),
        web_(watchdog_.state(), watchdog_.figures()),
        http_(io, settings.listen_address,
              [this](std::string_view path) { return web_.get(path, model::Time::clock::now()); }),
        control_(watchdog_, reader, settings, metrics_url()),
        control_server_(io, settings::control_socket_for(settings.socket),
                        std::bind_front(&Control::handle, &control_)) {
    spdlog::info("version {} is watching {}: agents at {}, metrics at {}, dumps in {}", settings::version(),
                 settings.node_name, settings.socket.string(), metrics_url(), settings.dump_dir.string());
  }

  void run() {
    signals_.async_wait([this](Error /*error*/, int /*signal*/) { io_.stop(); });
    keep_ticking();
    io_.run();
    spdlog::info("stopping");
    take_in_what_has_arrived();
    tick();
  }

 private:
  std::string metrics_url() const { return "http://" + to_string(http_.address()) + "/metrics"; }

  void tick() { control_.after_tick(watchdog_.tick()); }

  // The signal may have overtaken the news that a job has ended.
  void take_in_what_has_arrived() {
    io_.restart();
    for (int handled = 0; handled < kMostEventsAtExit; ++handled) {
      if (io_.poll_one() == 0) return;
    }
  }

  // The period runs from a tick's end, so that slow ticks leave time to answer requests.
  void keep_ticking() {
    tick();
    timer_.expires_after(is_at_rest(watchdog_.state().snapshot) ? kRestingTickPeriod : kTickPeriod);
    timer_.async_wait([this](Error cancelled) {
      if (!cancelled) keep_ticking();
    });
  }

  asio::io_context& io_;
  asio::signal_set signals_;
  asio::steady_timer timer_;
  Watchdog watchdog_;  // Before the servers: it refuses to start beside another daemon.
  serve::Web web_;
  serve::HttpServer http_;
  Control control_;
  serve::ControlServer control_server_;
};

// Through a queue, so that a reader of the log that stalls cannot stall the loop.
void start_logging(settings::LogLevel level) {
  spdlog::init_thread_pool(kQueuedLogLines, 1);
  const auto logger = spdlog::create_async_nb<spdlog::sinks::stderr_sink_mt>("ncclwatchd");
  logger->set_pattern("%Y-%m-%dT%H:%M:%S.%eZ %n %l: %v", spdlog::pattern_time_type::utc);
  logger->set_level(spdlog::level::from_str(std::string(model::name_of(level))));
  spdlog::set_default_logger(logger);
}

// Every agent costs descriptors, and the usual soft limit is only 1,024.
void allow_many_descriptors() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

std::string host_name() {
  utsname names{};
  uname(&names);
  return model::printable(names.nodename);
}

}  // namespace

int run_daemon(settings::Settings settings) {
  if (settings.node_name.empty()) settings.node_name = host_name();
  std::signal(SIGPIPE, SIG_IGN);
  allow_many_descriptors();
  start_logging(settings.log_level);

  asio::io_context io;
  DumpWriter writer(settings.dump_dir);
  Worker reader;
  int exit_code = EXIT_SUCCESS;
  try {
    Daemon(io, settings, writer, reader).run();
  } catch (const std::exception& error) {
    spdlog::error("{}", model::printable(error.what()));
    exit_code = EXIT_FAILURE;
  }

  const model::Time deadline = model::Time::clock::now() + kPatienceWithDisk;
  const bool disk_answered = writer.wait_until_idle(deadline) && reader.wait_until_idle(deadline);
  if (!disk_answered) spdlog::error("{} does not answer; giving up on it", settings.dump_dir.string());
  spdlog::shutdown();
  if (!disk_answered) std::_Exit(EXIT_FAILURE);  // A blocked thread cannot be joined.
  return exit_code;
}

}  // namespace ncclwatch::main
