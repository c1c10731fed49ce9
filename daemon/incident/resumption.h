#pragma once

#include "daemon/model/incident.h"

// What an incident that an earlier daemon stored has to do with the jobs that this one sees.
namespace ncclwatch::incident {

// The same process and GPU in `job`. Null if its agent has not come back, or has not been read yet.
const model::Rank* returned_rank(const model::Incident& stored, const model::Rank& rank,
                                 const model::Job& job);

bool is_job_of(const model::Incident& stored, const model::Job& job);

// Judged by the ranks that have come back.
bool still_stands(const model::Incident& stored, const model::Job& job, model::Time now);

// Nobody knows how far they got, so they count as failed, and are not taken again.
void cut_off_actions(model::Incident& stored, model::Time now);

}  // namespace ncclwatch::incident
