#pragma once

#include "lib/judge/graph/graph_search.h"
#include "lib/judge/graph/rounds.h"
#include "lib/judge/graph/site_log.h"

namespace ncclwatch::judge {

// What every rule looks at.
struct Inquiry {
  const Job& job;
  const Policy& policy;  // With the job's own settings.
  const History& history;
  Time now;
  const JobIndex& index;
  const std::vector<const Launch*>& stalled;
  const WaitGraph& graph;
  bool lacks_evidence = false;  // Of some living rank.
  const Expectation* expected = nullptr;
  bool leads_through_outside = false;  // See rules/outside.h.
};

// A verdict whose waiters are yet to be listed. That walks the graph, so only the best one gets it.
struct Finding : Verdict {
  NodeIds ends;
  Moment moment;  // When things went wrong, if that was not where the waiters are.
};

// What the rules add to.
struct Findings {
  std::vector<Finding> verdicts;
};

void find_mismatch(const Inquiry& inquiry, Findings& findings);
void find_nccl_error(const Inquiry& inquiry, Findings& findings);
// After the errors, whose victims it does not blame.
void find_departure(const Inquiry& inquiry, Findings& findings);
// For a death whose waiters have all given up.
void find_aborted_wait(const Inquiry& inquiry, Findings& findings);
void find_deadlock(const Inquiry& inquiry, Findings& findings);
// Waits that end at a rank's host or GPU.
void find_stuck_ranks(const Inquiry& inquiry, Findings& findings);
// Takes the blame off stuck GPUs that may only be waiting for each other.
void clear_waiting_gpus(const Inquiry& inquiry, Findings& findings);
// Waits that end inside NCCL.
void find_stuck_transport(const Inquiry& inquiry, Findings& findings);
void find_silence(const Inquiry& inquiry, Findings& findings);

// For waits that end inside NCCL, unchanged `since` then, when these members have died or stopped.
void blame_dead(const Inquiry& inquiry, const NodeIds& ends, const std::vector<const Rank*>& dead, Time since,
                Findings& findings);
void blame_stopped(const Inquiry& inquiry, const NodeIds& ends, const std::vector<const Rank*>& stopped,
                   Findings& findings);

Departure exit_of(const Rank& rank);

// Errors of the hardware, NCCL's warnings, and settings that differ between ranks.
std::vector<Note> notes_on(const Job& job, const Verdict& verdict);

struct Explained {
  Explanation explanation;
  Blame blame;
};

// What hardware or settings explain of a verdict that has its notes, and who is to blame then.
Explained explain(const Job& job, const Verdict& verdict);

// Since when a job that launched regularly, and should go on, has had nothing pending; if for `least`.
std::optional<Time> silent_since(const JobIndex& index, Time now, Duration least);

Time last_progress_of(const Job& job);

// Some operation between ranks has finished on a GPU.
bool has_moved_data(const Job& job);

}  // namespace ncclwatch::judge
