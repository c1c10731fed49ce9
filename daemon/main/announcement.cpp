#include "daemon/main/announcement.h"

#include <fmt/core.h>

#include "daemon/render/report.h"

namespace ncclwatch::main {

std::string announcement(const incident::Event& event) {
  const model::Incident& incident = *event.incident;
  if (!incident.resolved_at) return fmt::format("incident {}: {}", incident.id, render::headline(incident));
  return fmt::format("incident {} ({}) is resolved after {}", incident.id,
                     model::name_of(incident.verdict.kind),
                     model::approximate(*incident.resolved_at - incident.opened_at));
}

bool is_alarming(const incident::Event& event) {
  return !event.incident->resolved_at && event.incident->verdict.severity != model::Severity::info;
}

}  // namespace ncclwatch::main
