#include <algorithm>
#include <cstdio>
#include <system_error>

#include "cli/commands.h"
#include "cli/doctor/doctor.h"
#include "cli/list.h"
#include "cli/manual/attach.h"
#include "cli/output.h"
#include "cli/run/witness.h"
#include "cli/selftest/selftest.h"
#include "cli/selftest/test_job.h"
#include "cli/site/site.h"
#include "cli/top/top.h"
#include "cli/trace/trace.h"
#include "lib/settings/flags.h"

namespace ncclwatch::cli {
namespace {

constexpr const char* kFooter = R"("ncclwatch SUBCOMMAND --help" says more about each.

Examples:
  ncclwatch run -- torchrun --nproc-per-node 8 train.py
  ncclwatch top
  ncclwatch show --html > report.html)";

constexpr const char* kRunFooter =
    R"(The node's daemon watches the job if one is running. If none is, or a flag other than
--page-after, --max-wait and --kill is given, a private one is started. Reports go to standard
error. Signals and the exit code pass through, and the job runs even if it cannot be watched.
A job on several nodes gets one verdict if they share a home folder, or NCCLWATCH_SECRET.

Examples:
  ncclwatch run -- torchrun --nproc-per-node 8 train.py
  srun ncclwatch run -- torchrun --nnodes 16 ... train.py
  ncclwatch run --stall-after 30s --dump-dir /scratch/dumps -- ./train.sh
  ncclwatch run --kill -- ./train.sh)";

constexpr const char* kStatusFooter =
    R"(It asks the node's daemon (NCCLWATCH_SOCKET, if set) and those of your own runs, as top, show and
dump do.

Examples:
  ncclwatch status
  ncclwatch status --json | jq '.jobs[].incident')";

constexpr const char* kTopFooter =
    R"(Incidents and culprits come first. q or Ctrl-C quits; the arrows, j, k, PgUp, PgDn, Home and End
scroll. Into a pipe, or with --json, it prints once, or --count times.

Examples:
  ncclwatch top
  ncclwatch top --json --count 0 --interval 10s >> progress.jsonl)";

constexpr const char* kShowFooter = R"(It looks in the daemons and in ./ncclwatch-dumps.

Examples:
  ncclwatch show
  ncclwatch show --full | less
  ncclwatch show 20261225T030712Z-48211 --html > report.html
  ncclwatch show /scratch/dumps --json)";

constexpr const char* kListFooter =
    R"(With no folder it asks the daemons, and looks in ./ncclwatch-dumps. An incident that several nodes
stored is listed once. GPU-hours are the job's ranks times how long they stood still.

Examples:
  ncclwatch list
  ncclwatch list --since 7d --by node /shared/ncclwatch
  ncclwatch list --json | jq '.[] | select(.fault == "infrastructure")')";

constexpr const char* kSelftestFooter =
    R"(It hangs a job of two small processes that need no GPU, and follows it from the agent to the alert.
Somebody is paged, and the page says that it is a test. No action is taken, and the incident is not
counted. The exit code is 1 if a step fails.

Examples:
  ncclwatch selftest
  srun ncclwatch selftest --alertmanager http://am-1:9093)";

constexpr const char* kDumpFooter = R"(The job keeps running, and nothing alerts.

Examples:
  ncclwatch dump
  ncclwatch dump 48211 --dump-dir /scratch/dumps)";

constexpr const char* kPerfFooter =
    R"(It covers the last 10 to 20 s, or more if steps are long, on all nodes of the job.
WAITING is the time until the last rank has arrived, and TRANSFER is the rest.
Either may overlap with compute, which ncclwatch does not see.

Examples:
  ncclwatch perf
  ncclwatch perf 48211 --json)";

constexpr const char* kTraceFooter = R"(

Open the file at ui.perfetto.dev. It has each rank's last 256 operations and its unfinished ones.
A running job is traced on all its nodes, and no dump is stored.

Examples:
  ncclwatch trace > trace.json
  ncclwatch trace 48211 > trace.json
  ncclwatch trace dumps-of-gpu-05 dumps-of-gpu-06 > trace.json)";

constexpr const char* kSnoozeFooter = R"(Incidents are still found and stored meanwhile.

Examples:
  ncclwatch snooze 48211 2h
  ncclwatch snooze 48211 off)";

constexpr const char* kAnalyzeFooter =
    R"(It reads ncclwatch's own dumps, PyTorch's Flight Recorder dumps (pickle or JSON, with the rank in
each file's name), and what NCCL's ncclras prints (JSON or text).

Examples:
  ncclwatch analyze ~/.cache/torch
  ncclwatch analyze ras-1.json ras-2.json --html > report.html
  ncclwatch analyze ncclwatch-dumps
  ncclwatch analyze dumps-of-gpu-05 dumps-of-gpu-06 --json)";

constexpr const char* kDoctorFooter =
    R"(It needs no root and no daemon, and leaves alone any GPU that is in use. The exit code is 1 if a
check fails, or if the log holds a known error.

Examples:
  ncclwatch doctor
  ncclwatch doctor --python .venv/bin/python --nproc-per-node 8 --nnodes 2
  ncclwatch doctor --log slurm-48211.out)";

constexpr const char* kClusterFooter =
    R"(init writes a folder with an authority, each etcd member's files and the nodes' files, and says
where to copy them. It never overwrites anything. renew gives the certificates new dates, and keeps
their keys. A job under "ncclwatch run" needs none of this.

Examples:
  ncclwatch cluster init etcd-1 etcd-2 etcd-3
  ncclwatch cluster renew --days 365)";

struct Arguments {
  Query query;
  doctor::Options doctor;
  ListOptions list;
  selftest::Options selftest;
  std::vector<settings::Assignment> flags;
  std::vector<std::string> paths;
  bool kill = false;
  std::string subject;
  std::string length;
  std::string dump_dir = kLocalDumpDir;
  Refreshes refreshes;
  bool html = false;
  std::vector<std::string> hosts;
  std::string site_dir = "ncclwatch-cluster";
  int days = 1095;
};

void add_run(CLI::App& app, Arguments& given) {
  CLI::App* run = app.add_subcommand("run", "Run a command, and report on its NCCL collectives if they hang");
  run->footer(kRunFooter);
  const auto add = [&](std::string_view key) {
    return settings::add_flag_for(*run, *settings::find_option(key), given.flags);
  };
  run->add_flag("--kill", given.kill, "End the job if it hangs, and exit with 111");
  add("dump_dir")->default_str(kLocalDumpDir);
  add("stall_after");
  add("page_after");
  add("max_wait");
  add("page_hold");
  add("unwind");
  add("web.listen_address")->default_str("127.0.0.1:0");
  run->add_option("COMMAND")
      ->description("The command and its arguments, after --")
      ->type_name("")
      ->required();
}

CLI::App* add_report(CLI::App& app, Arguments& given, const char* name, const char* description) {
  CLI::App* command = app.add_subcommand(name, description);
  command->add_flag("--json", given.query.json, "Print JSON");
  return command;
}

CLI::App* add_socket(CLI::App* command, Arguments& given) {
  command->add_option("--socket", given.query.socket, "Ask only the daemon with this --socket")
      ->type_name("PATH");
  return command;
}

CLI::App* add_query(CLI::App& app, Arguments& given, const char* name, const char* description) {
  return add_socket(add_report(app, given, name, description), given);
}

CLI::Option* add_full(CLI::App& command, Arguments& given) {
  return command
      .add_flag("--full", given.query.full, "Print idle threads, library frames and up to 128 ranks too")
      ->excludes("--json");
}

void add_top(CLI::App& app, Arguments& given) {
  CLI::App* top = add_query(app, given, "top", "Watch your jobs, their ranks and incidents, live");
  top->footer(kTopFooter);
  top->add_option("--interval", given.refreshes.interval, "Time between refreshes")
      ->type_name("DURATION")
      ->capture_default_str();
  top->add_option("--count", given.refreshes.count,
                  "Print this many refreshes one below the other; 0 is no end")
      ->type_name("N");
}

void add_forms(CLI::App& command, Arguments& given) {
  command
      .add_flag("--html", given.html, "Print one self-contained page with drawings, to attach to a ticket")
      ->excludes("--json");
  add_full(command, given)->excludes("--html");
}

void add_show(CLI::App& app, Arguments& given) {
  CLI::App* show = add_query(app, given, "show", "Print the report of an incident");
  show->footer(kShowFooter);
  add_forms(*show, given);
  show->add_option("INCIDENT", given.subject,
                   "An incident's id, or the path of a dump; the newest if left out")
      ->type_name("");
}

void add_list(CLI::App& app, Arguments& given) {
  CLI::App* list = add_query(app, given, "list", "List past and open incidents, and the GPU-hours they cost");
  list->footer(kListFooter);
  list->add_option_function<std::string>(
          "--since", [&given](const std::string& value) { given.list.since = value; },
          "Leave out those that ended before 12h or 7d ago, or a UTC date such as 2026-12-25")
      ->type_name("WHEN");
  list->add_option_function<std::string>(
          "--by", [&given](const std::string& value) { given.list.by = value; },
          "Add them up by the blamed node, by user or by kind")
      ->type_name("node|user|kind");
  list->add_option("FOLDER", given.list.folders, "A folder of dumps, of one node or of many")
      ->type_name("")
      ->excludes("--socket");
}

void add_trace(CLI::App& app, Arguments& given) {
  CLI::App* trace = app.add_subcommand("trace", "Print a job's recent operations as a trace for Perfetto");
  add_socket(trace, given)->footer(std::string(kTraceExactness) + kTraceFooter);
  trace
      ->add_option("JOB_OR_DUMP", given.paths,
                   "A job's id or name, an incident's id, or paths of dumps; your only job if left out")
      ->type_name("");
}

void add_selftest(CLI::App& app, selftest::Options& given) {
  CLI::App* command = app.add_subcommand("selftest", "Send a test page, and say how far it gets");
  command->footer(kSelftestFooter);
  command->add_flag("--json", given.json, "Print JSON");
  command->add_option("--alertmanager", given.alertmanager, "Ask it whether the alert arrived; needs curl")
      ->type_name("URL");
  command->add_option("--timeout", given.timeout, "The time for each step")
      ->type_name("DURATION")
      ->capture_default_str();
  command->add_option("--hold", given.hold, "How long the page stands before it resolves")
      ->type_name("DURATION")
      ->capture_default_str();
}

void add_doctor(CLI::App& app, doctor::Options& given) {
  CLI::App* command =
      app.add_subcommand("doctor", "Find out why multi-GPU training will not start, here or from a log");
  command->footer(kDoctorFooter);
  command->add_flag("--json", given.json, "Print JSON");
  command->add_option("--python", given.python, "The job's interpreter; the one on PATH if left out")
      ->type_name("PATH");
  command->add_option("--nproc-per-node", given.nproc_per_node, "The job's processes on each node")
      ->type_name("N");
  command->add_option("--nnodes", given.nnodes, "The job's nodes")->type_name("N");
  command->add_option("--timeout", given.timeout, "The time for each step, such as importing PyTorch")
      ->type_name("DURATION")
      ->capture_default_str();
  command->add_option("--log", given.log, "Explain a failed job's log instead; - is standard input")
      ->type_name("FILE")
      ->excludes("--python")
      ->excludes("--timeout");
  // An unset shell variable must not pass for a flag that was left out.
  for (const char* flag : {"--python", "--nproc-per-node", "--nnodes", "--log"}) {
    command->get_option(flag)->check(
        [](const std::string& value) { return std::string(value.empty() ? "the value is empty" : ""); });
  }
}

void add_cluster(CLI::App& app, Arguments& given) {
  CLI::App* command =
      app.add_subcommand("cluster", "Write the certificates and configurations for a site's own etcd");
  command->footer(kClusterFooter);
  command->add_option("init|renew", given.subject, "What to do")->type_name("")->required();
  command->add_option("HOST", given.hosts, "For init: the names or addresses of etcd's members, usually 3")
      ->type_name("");
  command->add_option("--dir", given.site_dir, "The folder")->type_name("DIR")->capture_default_str();
  command->add_option("--days", given.days, "How long the certificates are valid")
      ->type_name("N")
      ->capture_default_str();
}

int cluster(const Arguments& given) {
  if (given.days < 1 || given.days > 36500) throw settings::BadValue("--days must be from 1 to 36500");
  if (given.site_dir.empty()) throw settings::BadValue("--dir is empty");
  const std::chrono::days lifetime(given.days);
  if (given.subject == "init") return init_site(given.site_dir, given.hosts, lifetime);
  if (given.subject == "renew" && given.hosts.empty()) return renew_site(given.site_dir, lifetime);
  throw settings::BadValue(R"(write "cluster init HOST..." or "cluster renew"; see --help)");
}

void add_commands(CLI::App& app, Arguments& given) {
  add_run(app, given);
  add_query(app, given, "status", "List your jobs, how far each rank has got, and open incidents")
      ->footer(kStatusFooter);
  add_top(app, given);
  add_show(app, given);
  add_list(app, given);
  CLI::App* dump = add_query(app, given, "dump", "Save the state of a job now, hung or not, and print where");
  dump->footer(kDumpFooter);
  dump->add_option("JOB", given.subject, "A job's id or name; all of yours if left out")->type_name("");
  dump->add_option("--dump-dir", given.dump_dir, "Where to save it")->type_name("DIR")->capture_default_str();
  CLI::App* timing = add_query(app, given, "perf", "Say where a running job's time goes");
  timing->footer(kPerfFooter);
  timing->add_option("JOB", given.subject, "A job's id or name; your only job if left out")->type_name("");
  add_trace(app, given);
  CLI::App* snooze = add_query(app, given, "snooze", "Stop a job's alerts and actions for a while");
  snooze->footer(kSnoozeFooter);
  snooze->add_option("JOB", given.subject, "A job's id or name")->type_name("")->required();
  snooze->add_option("DURATION", given.length, "Such as 30m or 2h, up to 168h; off lifts the snooze")
      ->type_name("")
      ->required();
  CLI::App* analyze =
      add_report(app, given, "analyze", "Explain a past hang from dumps, Flight Recorder or RAS");
  analyze->footer(kAnalyzeFooter);
  add_forms(*analyze, given);
  analyze->add_option("PATH", given.paths, "A dump, a folder of dumps, or a file with RAS's answer")
      ->type_name("")
      ->required();
  add_doctor(app, given.doctor);
  add_selftest(app, given.selftest);
  add_cluster(app, given);
}

// Where the command of `run` begins, or `argc`. CLI11 must not see a job's arguments, as it would
// split those that look like lists.
int start_of_command(int argc, char** argv) {
  if (argc < 2 || argv[1] != std::string_view("run")) return argc;
  int next = 2;
  while (next < argc && argv[next][0] == '-') {
    const std::string_view flag = argv[next++];
    if (flag == "--") break;
    if (flag != "--kill" && flag.find('=') == std::string_view::npos) ++next;  // Its value.
  }
  return std::min(next, argc);
}

int start(int argc, char** argv) {
  CLI::App app("Says which rank holds up an NCCL job, why, and what to do.", "ncclwatch");
  app.set_version_flag("--version", "ncclwatch " + std::string(settings::version()));
  app.require_subcommand(1);
  Arguments given;
  add_commands(app, given);
  app.footer(kFooter);  // Now, so that the subcommands do not inherit it.
  manual::attach(app);
  const int command_at = start_of_command(argc, argv);
  const int parsed = std::min(command_at + 1, argc);  // With the program's name, which is required.
  if (const auto exit_code = settings::parse_arguments(app, parsed, argv)) return *exit_code;

  if (app.got_subcommand("run")) return run(given.flags, given.kill, {argv + command_at, argv + argc});
  if (app.got_subcommand("doctor")) return doctor::run(given.doctor);
  if (app.got_subcommand("selftest")) return selftest::run(given.selftest);
  if (app.got_subcommand("list")) return list(given.query, given.list);
  if (app.got_subcommand("cluster")) return cluster(given);
  if (app.got_subcommand("status")) return status(given.query);
  if (app.got_subcommand("top")) return top(given.query, given.refreshes);
  if (app.got_subcommand("show")) return show(given.query, given.subject, given.html);
  if (app.got_subcommand("dump")) return dump(given.query, given.subject, given.dump_dir);
  if (app.got_subcommand("perf")) return show_perf(given.query, given.subject);
  if (app.got_subcommand("trace")) return trace(given.query, given.paths);
  if (app.got_subcommand("snooze")) return snooze(given.query, given.subject, given.length);
  return analyze(given.query, given.paths, given.html);
}

}  // namespace
}  // namespace ncclwatch::cli

int main(int argc, char** argv) {
  ncclwatch::cli::serve_if_witness({argv, argv + argc});
  ncclwatch::selftest::serve_if_rank({argv, argv + argc});
  try {
    const int exit_code = ncclwatch::cli::start(argc, argv);
    if (std::fflush(stdout) != 0) throw std::system_error(errno, std::generic_category(), "cannot print");
    return exit_code;
  } catch (const ncclwatch::settings::BadValue& error) {
    ncclwatch::cli::say(error.what());
    return ncclwatch::settings::kUsageError;
  } catch (const std::exception& error) {
    ncclwatch::cli::say(error.what());
    return EXIT_FAILURE;
  }
}
