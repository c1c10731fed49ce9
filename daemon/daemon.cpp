#include "daemon/daemon.h"

#include <spdlog/spdlog.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <csignal>
#include <cstdlib>

#include "daemon/cluster/etcd/gateway.h"
#include "daemon/evidence/monitor.h"
#include "daemon/kubernetes/kubernetes.h"
#include "daemon/logging.h"
#include "daemon/meeting/meeting.h"
#include "daemon/oncall/alert_pusher.h"
#include "daemon/oncall/process_executor.h"
#include "daemon/oncall/snooze_file.h"
#include "daemon/pipeline.h"
#include "daemon/profiler.h"
#include "daemon/serve/control.h"
#include "daemon/serve/http_server.h"
#include "daemon/user_names.h"
#include "lib/base/environment.h"
#include "lib/base/net/interfaces.h"
#include "lib/base/text.h"
#include "lib/store/dump_keeper.h"

namespace ncclwatch::daemon {
namespace {

namespace asio = boost::asio;
using Error = boost::system::error_code;

constexpr std::chrono::milliseconds kTickPeriod{100};
// At exit; after it, what a hanging disk has not taken is given up.
constexpr std::chrono::seconds kDiskTimeout{5};
constexpr std::chrono::seconds kEtcdTimeout{2};
constexpr int kMaxEventsAtExit = 4096;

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

// It serves one `ncclwatch run`, or the tasks of one launch, and its socket's folder is its own.
bool is_private() {
  return !variable("NCCLWATCH_PRIVATE").empty();
}

// The agents' shared memory, and the probes.
struct NodeSensors : Sensors {
  NodeSensors(asio::io_context& io, const settings::Settings& settings, const collect::Pods& pods)
      : collector(io, settings.socket, settings.node_name, settings.procfs, pods),
        monitor({.procfs = settings.procfs, .sysfs = settings.sysfs, .unwinding = settings.unwind}) {}

  model::Snapshot snapshot(Time now) override {
    model::Snapshot snapshot = collector.snapshot(now);
    user_names.name_owners(snapshot);
    if (meeting) meeting->review(snapshot);
    monitor.attach_outside_waits(snapshot);
    return snapshot;
  }
  void attach_evidence(model::Job& job, std::optional<Time> since, bool with_stacks, Time now) override {
    monitor.attach(job, since, with_stacks, now);
  }
  CpuMeter meter(unsigned uid) override { return collector.meter(uid); }

  collect::Collector collector;
  evidence::Monitor monitor;
  UserNames user_names;
  std::optional<meeting::Meeting> meeting;  // Only in a private daemon.
};

// Null without etcd.
std::shared_ptr<cluster::Etcd> sites_etcd(asio::io_context& io, const settings::Cluster& given,
                                          const std::shared_ptr<net::Tls>& tls) {
  if (given.etcd.empty()) return nullptr;
  return std::make_shared<cluster::Gateway>(io, given.etcd, tls, given.lease);
}

std::unique_ptr<cluster::Cluster> make_cluster(std::shared_ptr<cluster::Etcd> etcd,
                                               const settings::Settings& settings,
                                               std::optional<Worker>& worker,
                                               std::function<bool()> yields_lead = nullptr) {
  if (!etcd) return nullptr;
  return std::make_unique<cluster::Cluster>(
      cluster::Options{.node = settings.node_name,
                       .etcd = std::move(etcd),
                       .prefix = settings.cluster.prefix,
                       .lease = settings.cluster.lease,
                       .offload = std::bind_front(&Worker::post, &worker.emplace()),
                       .find_addresses = net::own_addresses,
                       .yields_lead = std::move(yields_lead)});
}

class Daemon {
 public:
  Daemon(asio::io_context& io, settings::Settings& settings, const Credentials& credentials,
         const LoadSettings& load, store::DumpWriter& writer, Worker& reader)
      : io_(io),
        settings_(settings),
        writer_(writer),
        signals_(io, SIGTERM, SIGINT, SIGHUP),
        lifeline_(io),
        timer_(io),
        kubernetes_(settings.kubernetes.pod.empty() ? nullptr
                                                    : std::make_unique<kubernetes::Kubernetes>(io, settings)),
        sensors_(io, settings, kubernetes_ ? kubernetes_->pods() : collect::Pods()),
        state_{{.started_at = Time::clock::now()}},
        cluster_(make_cluster(sites_etcd(io, settings.cluster, credentials.etcd), settings, cluster_worker_)),
        pipeline_(settings, state_, sensors_, writer, cluster_.get()),
        executor_(sensors_.collector, settings.procfs),
        on_call_({settings, state_, pipeline_.response_log(), cluster_.get(), is_private()}, state_.on_call,
                 executor_),
        pusher_(io, settings.alertmanager, credentials.alertmanager, credentials.authorization,
                state_.on_call.push),
        snooze_file_(settings.socket.string() + ".snoozes", reader),
        web_(state_, sensors_.collector.stats()),
        http_(io, settings.listen_address, std::bind_front(&Daemon::serve_page, this)),
        control_(state_, on_call_, sensors_.collector, std::bind_front(&Pipeline::capture, &pipeline_),
                 std::bind_front(&Daemon::gather, this), writer, reader, settings, metrics_url()),
        control_server_(io, settings::control_socket_for(settings.socket),
                        std::bind_front(&Daemon::answer, this)),
        dump_keeper_(writer),
        reloader_(settings, credentials, load, service_manager_) {
    state_.on_call.snoozes = snooze_file_.load();
    if (cluster_) on_call_.runs().shared_logs().use(&cluster_->claims(), false);
    if (is_private()) {
      meeting_.emplace(io, settings, variable("NCCLWATCH_PRIVATE") == "stand_by");
      writer.expect_no_successor();
    }
    spdlog::info("version {} is watching {}: agents at {}, metrics at {}, dumps in {}", settings::version(),
                 settings.node_name, settings.socket.string(), metrics_url(), settings.dump_dir.string());
  }

  void run() {
    await_signal();
    if (variable("NCCLWATCH_LIFELINE") == "1") await_end_of_input();
    keep_ticking();
    service_manager_.ready("watching; metrics at " + metrics_url());
    io_.run();
    service_manager_.stopping();
    spdlog::info("stopping");
    take_in_what_has_arrived();
    tick();
    if (meeting_) close_incidents();
    pipeline_.stop();
    on_call_.stop();
    leave_cluster();
  }

 private:
  std::string metrics_url() const { return "http://" + to_string(http_.address()) + "/metrics"; }

  serve::Page serve_page(std::string_view path) {
    if (path == "/metrics") ++state_.health.scrapes;
    return web_.get(path, Time::clock::now());
  }

  std::shared_ptr<const cluster::Gathering> gather(const std::string& job_key) {
    return cluster_ ? cluster_->gather(job_key) : nullptr;
  }

  void await_signal() {
    signals_.async_wait([this](Error /*error*/, int signal) {
      if (signal != SIGHUP) return io_.stop();
      reloader_.request();
      await_signal();
    });
  }

  // How `ncclwatch run` ends its private daemon, even if it is killed itself.
  void await_end_of_input() {
    lifeline_.assign(STDIN_FILENO);
    lifeline_.async_wait(asio::posix::stream_descriptor::wait_read, [this](Error /*error*/) { io_.stop(); });
  }

  void answer(const serve::Caller& caller, const std::string& request,
              const serve::ControlServer::Reply& reply) {
    control_.handle(caller, request, reply);
    snooze_file_.save(state_.on_call.snoozes);
  }

  void tick() {
    const Time now = Time::clock::now();
    const auto [events, failure] = pipeline_.tick(now, profiler_.stragglers());
    sensors_.monitor.forget_all_but(state_.snapshot);
    update_health(now, failure);
    state_.ledger.after_tick(events, now);
    if (meeting_) meet(now);
    for (const model::IncidentPtr& inherited : pipeline_.recovery().decided()) {
      on_call_.inherit(*inherited);
      pusher_.inherit(*inherited, now);
    }
    on_call_.after_tick(events, !pipeline_.recovery().is_reading());
    pusher_.update(state_.on_call.alerts, state_.snapshot);
    if (kubernetes_) {
      kubernetes_->after_tick(state_, state_.on_call.alerts);
      state_.health.kubernetes = kubernetes_->connections();
      reloader_.notice_new_secrets(now);
    }
    snooze_file_.save(state_.on_call.snoozes);
    profiler_.tick(state_, cluster_.get());
    control_.after_tick();
    dump_keeper_.after_tick(state_, !events.empty(), settings_.retention.max_age,
                            settings_.retention.max_bytes);
    reloader_.after_tick();
    service_manager_.ticked(now);
  }

  void update_health(Time began, const std::optional<std::string>& failure) {
    serve::Health& health = state_.health;
    ++health.ticks;
    if (failure) {
      ++health.failed_ticks;
      if (failure != last_failure_) spdlog::error("{}", printable(*failure));
    } else {
      health.last_tick_at = began;
    }
    last_failure_ = failure;
    health.dump_writes = writer_.writes();
    health.failed_dump_writes = writer_.failures();
    health.probes = sensors_.monitor.health();
    health.time_in_ticks += Time::clock::now() - began;
    if (cluster_) state_.cluster = cluster_->health();
    if (cluster_ && meeting_ && meeting_->has_host_left())
      state_.cluster = {.problem = "rank 0's node has left"};
  }

  void meet(Time now) {
    meeting_->tick(state_, state_.cluster, on_call_.runs());
    const bool has_found_etcd = !cluster_ && meeting_->etcd();
    pipeline_.expect_cluster(has_found_etcd || meeting_->is_arriving(now));
    if (has_found_etcd) {
      // The host lasts as long as its etcd does, so what it knows of nodes that have left is never lost.
      cluster_ =
          make_cluster(meeting_->etcd(), settings_, cluster_worker_, [this] { return !meeting_->is_host(); });
      pipeline_.use(cluster_.get());
      on_call_.use(cluster_.get());
    }
    if (cluster_) on_call_.runs().shared_logs().use(&cluster_->claims(), !meeting_->is_host());
  }

  // No daemon will follow this one, so it lets go of the jobs that it kept only for their other nodes.
  void close_incidents() {
    pipeline_.use(nullptr);
    pipeline_.expect_cluster(false);
    pipeline_.tick(Time::clock::now());
  }

  // The host of a private etcd takes it along, so it has nobody to leave.
  bool try_to_leave(Time now) {
    if (meeting_ && meeting_->is_host()) return meeting_->adjourn(now);
    return (meeting_ && (meeting_->has_host_left() || !cluster_->health().connected)) || cluster_->stop(now);
  }

  // Otherwise the other nodes would take this one for dead, and wait for its lease to elect a leader.
  void leave_cluster() {
    if (!cluster_) return;
    is_stopping_ = true;
    const Time deadline = Time::clock::now() + kEtcdTimeout;
    while (!try_to_leave(Time::clock::now()) && Time::clock::now() < deadline) {
      io_.restart();
      io_.run_one_for(kTickPeriod);
    }
  }

  // The signal may have overtaken the news that a job has ended.
  void take_in_what_has_arrived() {
    io_.restart();
    for (int handled = 0; handled < kMaxEventsAtExit; ++handled) {
      if (io_.poll_one() == 0) return;
    }
  }

  // The period runs from a tick's end, so that slow ticks leave time to answer requests.
  void keep_ticking() {
    tick();
    const bool rests = is_at_rest(state_.snapshot) || (meeting_ && meeting_->stands_by());
    timer_.expires_after(rests ? kRestingTickPeriod : kTickPeriod);
    timer_.async_wait([this](Error cancelled) {
      if (!cancelled && !is_stopping_) keep_ticking();
    });
  }

  asio::io_context& io_;
  const settings::Settings& settings_;
  store::DumpWriter& writer_;
  asio::signal_set signals_;
  asio::posix::stream_descriptor lifeline_;
  asio::steady_timer timer_;
  std::unique_ptr<kubernetes::Kubernetes> kubernetes_;
  NodeSensors sensors_;  // Before all that uses sockets or dumps: it refuses to start beside another daemon.
  std::optional<meeting::Meeting>& meeting_ = sensors_.meeting;
  serve::NodeState state_;
  std::optional<Worker> cluster_worker_;
  std::unique_ptr<cluster::Cluster> cluster_;
  Pipeline pipeline_;
  Profiler profiler_{settings_.policy, sensors_, state_.profiles};
  oncall::ProcessExecutor executor_;
  oncall::OnCall on_call_;
  oncall::AlertPusher pusher_;
  oncall::SnoozeFile snooze_file_;
  serve::Web web_;
  serve::HttpServer http_;
  serve::Control control_;
  serve::ControlServer control_server_;
  store::DumpKeeper dump_keeper_;
  ServiceManager service_manager_;
  Reloader reloader_;
  std::optional<std::string> last_failure_;
  bool is_stopping_ = false;
};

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
  return printable(names.nodename);
}

}  // namespace

int run_daemon(const LoadSettings& load) {
  const auto load_with_name = [load, host = host_name()] {
    settings::Settings loaded = load();
    if (loaded.node_name.empty()) loaded.node_name = host;
    return loaded;
  };
  settings::Settings settings = load_with_name();
  const Credentials credentials(settings);
  std::signal(SIGPIPE, SIG_IGN);
  allow_many_descriptors();
  start_logging(settings.log_level);
  try {
    credentials.check_dates();
  } catch (const std::runtime_error& error) {
    spdlog::error("{}", printable(error.what()));  // This node's jobs can still be watched.
  }

  asio::io_context io;
  store::DumpWriter writer(settings.dump_dir, settings.node_name, settings.socket, settings.procfs);
  Worker reader;
  int exit_code = EXIT_SUCCESS;
  try {
    Daemon(io, settings, credentials, load_with_name, writer, reader).run();
  } catch (const std::exception& error) {
    spdlog::error("{}", printable(error.what()));
    exit_code = EXIT_FAILURE;
  }

  if (std::error_code gone;
      is_private() && settings.socket.parent_path().filename().string().starts_with("ncclwatch-run-"))
    std::filesystem::remove_all(settings.socket.parent_path(), gone);
  writer.retry();
  const Time deadline = Time::clock::now() + kDiskTimeout;
  const bool disk_answered = writer.wait_until_idle(deadline) && reader.wait_until_idle(deadline);
  if (!disk_answered) spdlog::error("{} does not answer; giving up on it", settings.dump_dir.string());
  spdlog::shutdown();
  if (!disk_answered) std::_Exit(EXIT_FAILURE);  // A blocked thread cannot be joined.
  return exit_code;
}

}  // namespace ncclwatch::daemon
