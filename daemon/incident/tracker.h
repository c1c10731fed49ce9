#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "daemon/model/incident.h"

namespace ncclwatch::incident {

// Incidents are immutable once handed out, so other threads may store or serve them.
using IncidentPtr = std::shared_ptr<const model::Incident>;

// `refreshed`: the same conclusion with newer evidence; worth storing, but not announcing.
enum class Change { opened, escalated, sharpened, refreshed, resolved };

struct Event {
  Change change;
  IncidentPtr incident;
};

// Turns each tick's verdicts into incidents, at most one open for a job. It reads no clock and
// does no I/O. Each tick: begin_tick, then history_of and update for every job, then end_tick.
class Tracker {
 public:
  void begin_tick(const model::Snapshot& snapshot);
  model::History history_of(const model::Job& job) const;
  void update(const model::Snapshot& snapshot, const model::Job& job, const model::Policy& policy,
              const std::optional<model::Verdict>& verdict);
  // Resolves the incidents of jobs that are gone, and hands over what happened in this tick.
  std::vector<Event> end_tick(const model::Snapshot& snapshot);

  // Null if the job has none.
  IncidentPtr open_incident(const std::string& job_key) const;

  // The job as it is now, for `ncclwatch dump`: a record of its own that is not tracked.
  model::Incident capture(const model::Snapshot& snapshot, const model::Job& job, const model::Policy& policy,
                          const std::optional<model::Verdict>& verdict);
};

}  // namespace ncclwatch::incident
