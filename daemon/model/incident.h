#pragma once

#include <optional>
#include <string>
#include <vector>

#include "daemon/model/snapshot.h"
#include "daemon/model/verdict.h"

namespace ncclwatch::model {

inline constexpr int kIncidentSchema = 1;

BOOST_DEFINE_ENUM_CLASS(IncidentState, open, resolved)

// A verdict with everything that it was drawn from, so that it can be drawn again.
struct Incident {
  int schema = kIncidentSchema;
  std::string id;  // Safe as a file name.
  IncidentState state = IncidentState::open;
  Severity severity = Severity::info;  // The highest reached.
  Verdict verdict;

  std::string node;
  Time opened_at;
  // Alerts have been due since this time. Empty for `info`, and while they are held.
  std::optional<Time> alerted_at;
  std::optional<Time> resolved_at;

  Time captured_at;  // Of what follows.
  JobInfo job;
  Policy policy;
  History history;
  std::vector<NodeEvidence> nodes;
  std::vector<Rank> ranks;

  // Not stored: a file holds wall-clock times, and is read back with an offset of zero.
  Duration wall_offset{};
};

}  // namespace ncclwatch::model
