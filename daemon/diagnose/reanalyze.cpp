#include "daemon/diagnose/reanalyze.h"

#include "daemon/diagnose/diagnose.h"

namespace ncclwatch::diagnose {

model::Incident reanalyze(model::Incident incident) {
  const model::Job job{incident.job, incident.ranks, incident.nodes};
  incident.verdict = diagnose(job, incident.policy, incident.history, incident.captured_at)
                         .value_or(model::healthy_verdict(incident.captured_at));
  return incident;
}

}  // namespace ncclwatch::diagnose
