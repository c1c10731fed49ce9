#include "daemon/serve/control.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <ranges>
#include <stdexcept>

#include "daemon/serve/perf_reply.h"
#include "daemon/serve/status.h"
#include "daemon/serve/trace_reply.h"
#include "lib/base/text.h"
#include "lib/report/report.h"
#include "lib/settings/options.h"
#include "lib/store/catalog.h"
#include "lib/store/folders.h"
#include "lib/store/store.h"

namespace ncclwatch::serve {
namespace {

namespace fs = std::filesystem;
namespace json = boost::json;
using model::IncidentPtr;

// How far back to look for a user's newest incident. Older ones are still found by their id.
constexpr std::size_t kMaxDumpsSearched = 200;
// One tick may have begun before the agent's last words were read; the next has not.
constexpr std::uint64_t kTicksToSettle = 2;
// For the last rounds of a job across nodes. The other nodes may go on for much longer.
constexpr std::chrono::seconds kTimeForLastRounds{3};
constexpr std::chrono::hours kMaxRefusalAge{24};

std::string error_reply(std::string_view message) {
  return json::serialize(json::object{{"error", printable(message)}});
}

std::string incident_reply(const model::Incident* incident, const fs::path& dump_path) {
  return fmt::format(R"({{"dump_path":{},"incident":{}}})", json::serialize(json::value(dump_path.string())),
                     incident == nullptr ? "null" : report::json_report(*incident));
}

std::string text_field(const json::object& request, std::string_view name) {
  const json::value* field = request.if_contains(name);
  if (field == nullptr) return "";
  if (!field->is_string()) throw std::runtime_error(fmt::format("the field \"{}\" is not text", name));
  return std::string(field->get_string());
}

std::int64_t number_field(const json::object& request, std::string_view name) {
  const json::value* field = request.if_contains(name);
  return field != nullptr && field->is_int64() ? field->get_int64() : 0;
}

struct Stored {
  IncidentPtr incident;
  fs::path folder;
};

// The newest of `files` that `caller` may see.
Stored load_newest(const std::vector<fs::path>& files, const std::string& node, const Caller& caller,
                   bool tells_of_damage) {
  std::size_t searched = 0;
  for (const fs::path& file : files | std::views::reverse) {
    const std::optional<unsigned> owner =
        caller.privileged ? std::nullopt : store::read_claim(file.parent_path(), node);
    if (owner && !caller.may_see(*owner)) continue;
    if (++searched > kMaxDumpsSearched) break;
    try {
      auto stored = std::make_shared<const model::Incident>(store::load(file));
      if (caller.may_see(stored->job.uid)) return {std::move(stored), file.parent_path()};
    } catch (const std::runtime_error&) {
      // Nobody knows whose a damaged file is, and it must not hide the others.
      if (tells_of_damage) throw;
    }
  }
  return {};
}

// The newest that `caller` may see, with that id or folder name if one is given. Of the dumps of one
// incident, this node's goes first. The id is only ever compared, never made into a path.
Stored load_stored(const fs::path& dump_dir, const std::string& node, const Caller& caller,
                   const std::string& id) {
  if (!fs::exists(dump_dir)) return {};
  const std::vector<fs::path> files = store::find_dumps(dump_dir);
  const auto load_by_id = [&](const std::string& wanted) {
    std::vector<fs::path> named;
    for (const std::string& name : {wanted, store::second_name(wanted, node)}) {
      std::ranges::copy_if(files, std::back_inserter(named),
                           [&name](const fs::path& file) { return file.parent_path().filename() == name; });
    }
    return load_newest(named, node, caller, caller.privileged && !id.empty());
  };
  if (!id.empty()) return load_by_id(id);
  const Stored newest = load_newest(files, node, caller, false);
  const Stored own =
      newest.incident && newest.incident->node != node ? load_by_id(newest.incident->id) : Stored();
  return own.incident ? own : newest;
}

std::string list_reply(const fs::path& dump_dir, const Caller& caller) {
  const store::Catalog catalog = fs::exists(dump_dir) ? store::read_catalog(dump_dir) : store::Catalog();
  std::string incidents;
  for (const store::Entry& entry : catalog.entries) {
    if (caller.may_see(entry.uid))
      incidents += (incidents.empty() ? "" : ",") + json::serialize(to_json(entry));
  }
  // Nobody knows whose a damaged file is.
  json::array problems;
  for (const std::string& problem : catalog.problems) {
    if (caller.privileged) problems.emplace_back(printable(problem));
  }
  return fmt::format(R"({{"incidents":[{}],"problems":{}}})", incidents, json::serialize(problems));
}

std::string run_reply(const oncall::RunLog::Reader& reader, const oncall::RunLog::News& news,
                      const std::string& refusal, const Profiles& profiles) {
  json::array notices;
  for (const oncall::Notice& notice : news.notices)
    notices.push_back(json::object{{"number", notice.number}, {"text", notice.text}});
  json::object reply{{"notices", std::move(notices)}, {"used_nccl", news.used_nccl}, {"kill", news.kill}};
  if (news.has_job) reply["has_job"] = true;
  if (news.is_joint_kill) reply["joint_kill"] = true;
  if (!refusal.empty()) reply["refusal"] = refusal;
  for (const Profiles::Ending& ending : profiles.endings) {
    if (ending.uid == reader.uid && ending.run_tag == reader.tag && ending.task == reader.task)
      reply["perf"] = ending.text;
  }
  return json::serialize(reply);
}

json::object timers_of(const settings::Settings& settings) {
  json::object timers;
  for (const char* key : {"stall_after", "page_after", "max_wait", "page_hold", "unwind"})
    timers[key] = settings::find_option(key)->get(settings);
  return timers;
}

void answer_on(ControlQueue& queue, unsigned uid, const ControlServer::Reply& reply,
               std::function<std::string()> compose) {
  queue.post(uid, [reply, compose = std::move(compose)] {
    try {
      reply(compose());
    } catch (const std::exception& error) {
      reply(error_reply(error.what()));
    }
  });
}

}  // namespace

Control::Control(const NodeState& state, oncall::OnCall& on_call, const collect::Collector& collector,
                 Capture capture, Gather gather, store::DumpStore& dumps, Worker& disk_reader,
                 const settings::Settings& settings, std::string metrics_url)
    : state_(state),
      runs_(on_call.runs()),
      snoozes_(state, on_call),
      collector_(collector),
      capture_(std::move(capture)),
      gather_(std::move(gather)),
      dumps_(dumps),
      settings_(settings),
      metrics_url_(std::move(metrics_url)),
      from_disk_(disk_reader) {}

void Control::handle(const Caller& caller, const std::string& request, const Reply& reply) {
  try {
    json::error_code error;
    const json::value parsed = json::parse(request, error);
    if (error || !parsed.is_object()) throw std::runtime_error("the request is not a JSON object");
    const json::object& fields = parsed.get_object();
    const std::string command = text_field(fields, "command");
    if (command == "status") return reply(status(caller));
    if (command == "incident") return find_incident(caller, text_field(fields, "id"), reply);
    if (command == "list") return list(caller, reply);
    if (command == "delivery") return reply(delivery(caller, text_field(fields, "job")));
    if (command == "capture") return capture(caller, text_field(fields, "job"), reply);
    if (command == "trace") return trace(caller, text_field(fields, "job"), reply);
    if (command == "perf") return reply(profile(caller, text_field(fields, "job")));
    if (command == "snooze") {
      const json::array jobs =
          snoozes_.snooze(caller, text_field(fields, "job"), text_field(fields, "length"));
      return reply(json::serialize(json::object{{"jobs", jobs}}));
    }
    if (command == "run") return follow_run(caller, fields, reply);
    throw std::runtime_error(
        fmt::format("ncclwatchd {} has no command \"{}\"", settings::version(), command));
  } catch (const std::exception& error) {
    reply(error_reply(error.what()));
  }
}

void Control::after_tick() {
  std::erase_if(deferred_, [](const std::function<bool()>& try_to_answer) { return try_to_answer(); });
}

std::string Control::status(const Caller& caller) const {
  return json::serialize(json::object{{"node", settings_.node_name},
                                      {"version", settings::version()},
                                      {"metrics_url", metrics_url_},
                                      {"pid", getpid()},
                                      {"timers", timers_of(settings_)},
                                      {"cluster", cluster_status(state_)},
                                      {"jobs", job_status(state_, caller)}});
}

void Control::find_incident(const Caller& caller, const std::string& id, const Reply& reply) {
  // An open incident is served from memory, since the disk may be what is wrong.
  IncidentPtr open;
  for (const auto& [job_key, candidate] : state_.open_incidents) {
    const bool wanted = caller.may_see(candidate->job.uid) && (id.empty() || candidate->id == id);
    if (wanted && (!open || candidate->opened_at > open->opened_at)) open = candidate;
  }
  ControlQueue& queue = open ? from_memory_ : from_disk_;
  answer_on(queue, caller.uid, queue.admit(caller.uid, reply),
            [known = Stored{open, open ? dumps_.folder_of(open->id) : ""}, caller, id,
             dump_dir = settings_.dump_dir, node = settings_.node_name] {
              const Stored found = known.incident ? known : load_stored(dump_dir, node, caller, id);
              return incident_reply(found.incident.get(), found.folder);
            });
}

void Control::list(const Caller& caller, const Reply& reply) {
  answer_on(from_disk_, caller.uid, from_disk_.admit(caller.uid, reply),
            [caller, dump_dir = settings_.dump_dir] { return list_reply(dump_dir, caller); });
}

std::string Control::delivery(const Caller& caller, const std::string& job_key) const {
  json::array replicas;
  for (const oncall::PushHealth::Replica& replica : state_.on_call.push.replicas) {
    replicas.push_back(json::object{
        {"url", replica.url}, {"taken", replica.pushes - replica.failures}, {"failed", replica.failures}});
  }
  json::object reply{{"scrapes", state_.health.scrapes}, {"alertmanagers", std::move(replicas)}};
  if (const IncidentPtr open = state_.open_incident(job_key); open && caller.may_see(open->job.uid)) {
    reply["dump_path"] = valid_utf8(dumps_.folder_of(open->id).string());
    reply["stored"] = dumps_.has_stored(open);
    reply["dump_failed"] = dumps_.has_failed(open->id);
    reply["paging"] = state_.on_call.alerts.all().contains({oncall::AlertType::hung, open->job.shared_key});
  }
  return json::serialize(reply);
}

const model::Job& Control::job_of(const Caller& caller, const std::string& job_key) const {
  const model::Job* job = state_.find_job(job_key);
  if (job == nullptr || !caller.may_see(job->info.uid))
    throw std::runtime_error("no such job of yours is running");
  return *job;
}

void Control::capture(const Caller& caller, const std::string& job_key, const Reply& reply) {
  const model::Job& job = job_of(caller, job_key);
  capture_(job.info.key, [this, uid = caller.uid,
                          admitted = from_memory_.admit(caller.uid, reply)](const IncidentPtr& captured) {
    if (!captured) return admitted(error_reply("the job ended before it was captured"));
    answer_on(from_memory_, uid, admitted, [captured] { return incident_reply(captured.get(), ""); });
  });
}

void Control::trace(const Caller& caller, const std::string& job_key, const Reply& reply) {
  const model::Job& job = job_of(caller, job_key);
  const Reply admitted = from_memory_.admit(caller.uid, reply);
  const model::Snapshot& snapshot = state_.snapshot;
  const auto own = std::make_shared<model::Incident>(
      model::Incident{{.job = job.info},
                      {},
                      {.node = snapshot.node, .captured_at = snapshot.taken_at, .ranks = job.ranks},
                      snapshot.wall_offset});
  deferred_.emplace_back([this, uid = caller.uid, admitted, own, gathering = gather_(job_key)] {
    if (gathering && !gathering->is_over(state_.snapshot.taken_at)) return false;
    std::map<std::string, cluster::Overheard> reports;
    if (gathering) reports = gathering->reports();
    answer_on(from_memory_, uid, admitted,
              [own, reports = std::move(reports)] { return trace_reply(*own, reports); });
    return true;
  });
}

std::string Control::profile(const Caller& caller, const std::string& job_key) const {
  const model::Job& job = job_of(caller, job_key);
  const auto found = state_.profiles.jobs.find(job_key);
  json::object reply{{"perf", nullptr}};
  if (found != state_.profiles.jobs.end() && found->second.summary)
    reply["perf"] = perf_reply(found->second, job.info, state_.snapshot.wall_offset);
  return json::serialize(reply);
}

void Control::follow_run(const Caller& caller, const json::object& request, const Reply& reply) {
  const std::int64_t after = number_field(request, "after");
  const auto age = std::clamp<std::chrono::milliseconds>(
      std::chrono::milliseconds(number_field(request, "age_ms")), {}, kMaxRefusalAge);
  const Time asked_at = Time::clock::now();
  oncall::RunLog::Reader reader{caller.uid, text_field(request, "tag"), text_field(request, "task"),
                                text_field(request, "log")};
  if (reader.log.empty()) reader.log = reader.tag;
  if (request.contains("kill")) runs_.ask_for_kill(caller.uid, reader.tag, asked_at);
  const bool is_last = request.contains("last");
  const std::uint64_t due_tick = is_last ? state_.health.ticks + kTicksToSettle : 0;
  auto try_to_answer = [=, this] {
    const Time now = Time::clock::now();
    // Asking also shows that the reader is still there.
    oncall::RunLog::News news = runs_.read(reader, after, now);
    if (is_last) {
      if (state_.health.ticks < due_tick || !wind_up(reader, now - asked_at < kTimeForLastRounds))
        return false;
      news = runs_.read(reader, after, now);
    }
    if (news.is_complete)
      reply(run_reply(reader, news, collector_.refusal_of(reader.uid, asked_at - age), state_.profiles));
    return news.is_complete;
  };
  if (!try_to_answer()) deferred_.emplace_back(std::move(try_to_answer));
}

// A job that has ended here is listed for as long as its other nodes may need it.
bool Control::wind_up(const oncall::RunLog::Reader& reader, bool may_wait) {
  for (const model::Job& job : state_.snapshot.jobs) {
    if (job.info.uid != reader.uid || job.info.run_tag != reader.tag || !has_ended(job)) continue;
    if (may_wait && (!state_.cluster || state_.cluster->connected)) return false;
    runs_.hurry(state_, job);
  }
  return true;
}

}  // namespace ncclwatch::serve
