#pragma once

#include <future>
#include <map>

#include "daemon/cluster/etcd/session.h"
#include "daemon/cluster/survey/messages.h"
#include "lib/perf/meter.h"

namespace ncclwatch::cluster {

// Brings the timings of a job's nodes together. When the leader asks, all end their meters' period, so their
// spans agree without a common clock. It has keys of its own, and what fails is left to the next survey, so
// it never holds up a round.
class Survey {
 public:
  Survey(Session& session, const Keys& keys) : session_(session), keys_(keys) {}

  // Call it before each tick.
  void set_leading(bool leads) { leads_ = leads; }
  void tick(const model::Job& job, perf::Meter& meter, Time now);

  // The leader has asked lately, and so decides when the meter's period ends.
  bool is_held() const { return spread_.has_value(); }
  // The latest, of all nodes. Null if there is none.
  const perf::SummaryPtr& summary() const { return summary_; }

  // Gives whether its last write has ended, so that its keys can be removed.
  bool stop();

 private:
  void listen(Time now);
  void hear(const Answer& answer);
  void lead(const model::Job& job, const perf::Meter& meter, Time now);
  void ask(Duration spread, Time now);
  void publish(const Circular& circular, Time now, const Etcd::Done& then);

  Session& session_;
  const Keys& keys_;
  std::uint64_t epoch_ = 0;

  Call listening_;
  Time listen_at_;
  std::uint64_t heard_ = 0;
  std::uint64_t turned_for_ = 0;
  std::optional<Duration> spread_;  // Once it has been asked.
  Duration period_{};               // Of the meter, when it was last asked.
  std::optional<Response> response_;
  Time respond_at_;
  Call responding_;
  perf::SummaryPtr summary_;

  bool leads_ = false;
  Circular asked_;
  Time ask_at_;
  std::optional<Time> close_at_;
  Call publishing_;
  Call gathering_;
  std::map<std::string, std::string> responses_;  // By key.
  std::future<perf::SummaryPtr> result_;
};

}  // namespace ncclwatch::cluster
