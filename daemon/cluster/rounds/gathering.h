#pragma once

#include <map>
#include <set>

#include "daemon/cluster/etcd/session.h"
#include "daemon/cluster/messages.h"

namespace ncclwatch::cluster {

// A node's Report, not yet decoded.
struct Overheard {
  std::string report;
  Time arrived_at;
};

// Listens to one round, for a user who wants to see all of a job's ranks. It writes nothing, and its
// failures are no sign of etcd's health.
class Gathering {
 public:
  Gathering(Session& session, Keys keys, Time begins_at);

  // True once, when it listens and the round should be called for.
  bool tick(Time now);

  // Every node has reported, or the rest are given up.
  bool is_over(Time now) const;
  const std::map<std::string, Overheard>& reports() const { return reports_; }  // By node.

 private:
  enum class State { early, reading, listening, called, over };

  void take_members(const Answer& answer);
  void take_reports(const Answer& answer);

  Session& session_;
  Keys keys_;
  Time begins_at_;
  State state_ = State::early;
  Call call_;
  std::set<std::string> awaited_;
  std::map<std::string, Overheard> reports_;
  std::size_t bytes_ = 0;
};

}  // namespace ncclwatch::cluster
