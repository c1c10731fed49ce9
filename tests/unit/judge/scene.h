#pragma once

#include "lib/base/text.h"
#include "lib/judge/diagnose.h"
#include "lib/model/past_launches.h"
#include "lib/report/causes.h"
#include "tests/unit/judge/abstract_job.h"

namespace ncclwatch::test {

using namespace model;
using namespace std::chrono_literals;
using report::words_of;

// "critical host_stuck 2", or "healthy".
inline std::string conclusion(const std::optional<Verdict>& verdict) {
  if (!verdict || verdict->kind == Kind::none) return "healthy";
  const std::string text =
      std::string(name_of(verdict->severity)) + " " + std::string(name_of(verdict->kind));
  return verdict->culprits().empty() ? text : text + " " + format_ranges(verdict->culprits());
}

// A job that has run as far as it can, under the default timers. Tests may change it before asking.
struct Scene {
  Scene(int ranks, const std::string& program, std::vector<std::vector<int>> communicators = {}) {
    AbstractJob machine(parse_program(ranks, program, std::move(communicators)));
    machine.run();
    look_at(machine);
  }
  explicit Scene(const AbstractJob& machine) { look_at(machine); }

  void look_at(const AbstractJob& machine) {
    stopped_at = machine.now();
    job = machine.snapshot(Time::max());
  }

  // Pollers are fresh, unless a test has set an earlier time.
  Job job_after(Duration elapsed) const {
    Job later = job;
    for (Rank& rank : later.ranks) rank.observed_at = std::min(rank.observed_at, stopped_at + elapsed);
    return later;
  }
  std::optional<Verdict> verdict_after(Duration elapsed) const {
    return judge::diagnose(job_after(elapsed), Policy(), history, stopped_at + elapsed);
  }
  Words words_after(Duration elapsed) const { return words_of(verdict_after(elapsed).value()); }
  std::string after(Duration elapsed) const { return conclusion(verdict_after(elapsed)); }
  RankEvidence& evidence(int rank) { return *job.ranks[rank].evidence; }
  // As the collector shows ranks that rest: the last finished operations, and all before them in brief.
  void cut_history() {
    for (Rank& rank : job.ranks) {
      std::vector<Operation>& all = rank.operations;
      std::vector<Fingerprint> launches;
      std::vector<SiteId> sites;
      for (const Operation& operation : all) {
        sites.resize(operation.launch, operation.site);
        launches.resize(operation.launch);
        launches.back() = with_operation(launches.back(), operation);
        if (operation.completed_at) rank.past.last = operation.launch;
      }
      launches.resize(rank.past.last);
      rank.past.packed = pack_launches(launches).value();
      sites.resize(rank.past.last);
      rank.past.sites = pack_launches(sites).value();
      std::erase_if(all, [&rank](const Operation& operation) {
        return operation.completed_at && operation.launch + kKeptHistory <= rank.past.last;
      });
    }
  }
  // As the collector shows a rank whose user is over a limit.
  void suspend_agent(int rank) {
    job.ranks[rank].gaps = {{GapKind::all_calls, "suspended"}};
    job.ranks[rank].communicators.clear();
    job.ranks[rank].operations.clear();
  }

  Job job;
  Time stopped_at;
  History history;
};

inline std::string times(int count, const std::string& steps) {
  std::string text = steps;
  while (--count > 0) text += "; " + steps;
  return text;
}

inline Scene waiting_for_rank_1() {
  return {3, "*: 4x AllReduce 1024 f32; sync\n0,2: AllReduce 1024 f32"};
}

// Every rank has started the operation after `warm_up`, and the transport moves nothing.
inline Scene stalled_transport(int ranks, const std::string& warm_up, const std::string& operation) {
  AbstractJob alone(parse_program(ranks, "*: " + warm_up));
  AbstractJob machine(parse_program(ranks, "*: " + warm_up + "\n*: sleep 1s; " + operation));
  // Each rank's last event before the pause is to begin it.
  machine.run(alone.run() + ranks);
  machine.break_transport();
  machine.run();
  return Scene(machine);
}

}  // namespace ncclwatch::test
