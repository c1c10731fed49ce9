#pragma once

#include "lib/model/ruling.h"

// What a later verdict, or the lack of one, means for an open incident.
namespace ncclwatch::judge {

// A page lasts for as long as its waiters stay in their operation, whatever the culprit does meanwhile.
bool page_stands(const model::Ruling& open, const model::Job& job);

// An operation that was waited in has finished.
bool has_recovered(const model::Verdict& verdict, const model::Job& job);

// The fault was found with more nodes in sight than `job` shows, no rank has moved since, and `verdict` is
// only about what remains to be seen.
bool is_out_of_sight(const model::Ruling& open, const model::Job& job, const model::Verdict& verdict);

// Ranks have left during the stall, and others still wait as they did. A departure takes a moment to be
// confirmed, and the lack of a verdict until then is no recovery.
bool is_losing_ranks(const model::Ruling& open, const model::Job& job);

// Ranks have just left, and the rest stand where they stood.
bool is_being_taken_down(const model::Ruling& open, const model::Job& job, Time now);

// A culprit of the open ruling works in `next`, or has by its clock since that ruling was drawn.
bool has_culprit_worked(const model::Ruling& open, const model::Verdict& next, const model::History& history);

// Whether `next` explains the incident better than its verdict, and is not just a consequence of it. The
// incident has had its severity since `severity_since`.
bool supersedes(const model::Verdict& next, const model::Ruling& open, Time severity_since);

// Whether `next` is another matter: a fault after a mismatch that the job outlived, or a later wait than
// the one that paged.
bool ends_incident(const model::Verdict& next, const model::Ruling& open, const model::Job& job);

// How long an incident stays open without a verdict.
Duration lingering_of(model::Kind kind, Duration page_after);

}  // namespace ncclwatch::judge
