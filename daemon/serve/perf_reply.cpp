#include "daemon/serve/perf_reply.h"

#include <boost/json/value_from.hpp>

#include "lib/perf/words.h"

namespace ncclwatch::serve {
namespace {

namespace json = boost::json;
using perf::seconds;

json::value or_null(const std::string& text) {
  return text.empty() ? json::value() : json::value(text);
}

json::object conclusion_of(const perf::Summary& summary) {
  const perf::Conclusion& found = summary.conclusion;
  const Duration cost = found.kind == perf::Kind::undecided ? Duration() : found.cost;
  return {{"kind", model::name_of(found.kind)},
          {"cost_share", share_of(summary, cost)},
          {"cost_seconds", seconds(per_step(summary, cost))},
          {"ranks", json::value_from(found.ranks)},
          {"nodes", json::value_from(found.nodes)},
          {"group", or_null(found.group)},
          {"side", model::name_of(found.side)},
          {"after", or_null(found.after)},
          {"line", or_null(found.line)}};
}

json::object call_of(const perf::Summary& summary, const perf::Row& row) {
  const double steps = share_of(summary, summary.step);
  return {{"group", name_group(row)},
          {"group_size", row.group_size},
          {"line", or_null(row.line)},
          {"operation", name_operation(row)},
          {"ranks", row.ranks},
          {"calls", row.calls * steps},
          {"bytes", static_cast<double>(row.bytes) * steps},
          {"waiting_seconds", seconds(per_step(summary, row.waiting))},
          {"transfer_seconds", seconds(per_step(summary, row.transfer))},
          {"bus_bytes_per_second", row.bus_bandwidth != 0 ? json::value(row.bus_bandwidth) : json::value()}};
}

}  // namespace

json::object perf_reply(const Profiles::Profile& profile, const model::JobInfo& job, Duration wall_offset) {
  const perf::Summary& summary = *profile.summary;
  json::array calls;
  for (const perf::Row& row : summary.rows) calls.push_back(call_of(summary, row));
  json::array ranks;
  for (const perf::RankWait& wait : summary.ranks)
    ranks.push_back(json::object{{"rank", wait.rank}, {"waiting_share", wait.percent / 100.0}});
  return {{"job", json::object{{"id", job.id}, {"name", job.name}, {"world_size", job.world_size}}},
          {"until", format_timestamp(summary.until, wall_offset)},
          {"span_seconds", seconds(summary.span)},
          {"pause_seconds", seconds(summary.pause)},
          {"standstill_seconds",
           profile.standing_for ? json::value(seconds(*profile.standing_for)) : json::value()},
          {"step_seconds", seconds(summary.step)},
          {"summary", json::value_from(lines_of(summary, job))},
          {"conclusion", conclusion_of(summary)},
          {"waiting_share", share_of(summary, summary.waiting)},
          {"transfer_share", share_of(summary, summary.transfer)},
          {"calls", std::move(calls)},
          {"more_calls", summary.more_rows},
          {"ranks", std::move(ranks)}};
}

}  // namespace ncclwatch::serve
