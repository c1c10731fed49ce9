#pragma once

#include "lib/perf/rank_meter.h"

// Where a job's time goes. Like the judge, this folder reads no clock and does no I/O.
namespace ncclwatch::perf {

// Measures a job's ranks on one node, over the last two periods. Only launches end a period, so a job that
// rests keeps its figures.
class Meter {
 public:
  // Call it for each snapshot.
  void follow(const model::Job& job);

  // Of this period.
  Duration span() const;
  // When its last launch ended.
  Time ended_at() const;
  // This period is long enough, and has had several steps.
  bool is_due() const;
  void turn();

  // Its size is bounded, however many calls the job makes.
  Timings timings(const std::string& node) const;

 private:
  std::map<std::pair<int, int>, RankMeter> ranks_;  // By rank and pid.
  Duration period_ = std::chrono::seconds(3);       // Short at first, so that start-up soon drops out.
};

}  // namespace ncclwatch::perf
