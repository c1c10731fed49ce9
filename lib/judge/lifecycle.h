#pragma once

#include "lib/judge/incident_ids.h"
#include "lib/judge/stall_clock.h"

namespace ncclwatch::judge {

// Turns a job's verdicts, tick by tick, into one incident at a time: it opens, sharpens, escalates, resolves.
class Lifecycle {
 public:
  Lifecycle(IncidentIds& ids, StallClock& clock) : ids_(ids), clock_(clock) {}

  // The open ruling, or the one that this step has resolved. A verdict of kind `none` stands for no verdict.
  std::optional<model::Ruling> step(const Observation& seen, const model::Verdict& verdict);

  // Goes on with a ruling that another judge made.
  void resume(model::Ruling ruling, Time now);
  // Instead of `step`, it keeps the open ruling as it is.
  void hold(Time now) { confirmed_at_ = now; }
  // Another incident has taken its place.
  void drop() { open_.reset(); }

  const model::Ruling* open() const { return open_ ? &*open_ : nullptr; }
  // The latest conclusion has held for long enough to count.
  bool has_settled(Time now) const;

 private:
  void note_conclusion(const model::Verdict& verdict, Time now);
  bool may_be_acted_on(const Observation& seen) const;
  void weigh(const Observation& seen, const model::Verdict& verdict, bool is_being_ended);
  void review_excuse(const model::Verdict& verdict, bool is_being_ended);
  void adopt(const Observation& seen, const model::Verdict& verdict);
  void escalate(const Observation& seen, const model::Verdict& verdict);
  void describe_nodes(const Observation& seen, const std::vector<model::Rank>& earlier_culprits);
  model::Ruling resolve(const Observation& seen);

  IncidentIds& ids_;
  StallClock& clock_;
  std::optional<model::Ruling> open_;
  Time confirmed_at_;    // The last step that had a reason to keep the incident open.
  Time severity_since_;  // The incident has had its severity since then.
  // The latest conclusion, which need not be the incident's, and since when it and its kind have held.
  model::Kind latest_kind_ = model::Kind::none;
  std::vector<int> latest_culprits_;
  Time latest_since_;
  Time latest_kind_since_;
};

// Makes `verdict` the ruling's, as drawn from what is `seen` now.
void redraw(model::Ruling& ruling, const Observation& seen, const model::History& history,
            const model::Verdict& verdict);

}  // namespace ncclwatch::judge
