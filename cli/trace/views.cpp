#include "cli/trace/views.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/json/serialize.hpp>
#include <numeric>
#include <set>

#include "cli/client.h"
#include "cli/dump_files.h"
#include "cli/running_jobs.h"
#include "cli/try_each.h"
#include "lib/base/text.h"
#include "lib/judge/dumps/dump_facts.h"
#include "lib/judge/dumps/episodes.h"
#include "lib/model/json.h"
#include "lib/store/folders.h"
#include "lib/store/store.h"

namespace ncclwatch::cli {
namespace {

namespace fs = std::filesystem;
namespace json = boost::json;
using model::Incident;

Views views_of(const RunningJob& job) {
  const json::value reply = ask(job.socket, {{"command", "trace"}, {"job", job.key}});
  Views views;
  for (const json::value& view : reply.at("views").as_array())
    views.push_back(model::incident_from_json(json::serialize(view)));
  if (const auto history = reply.at("history").to_number<std::size_t>(); history < model::kKeptHistory) {
    say(fmt::format("in so large a job, each rank has only about {} finished and {} unfinished operations",
                    history, 4 * history));
  }
  return views;
}

// Each incident once for each node.
class Dumps {
 public:
  void add(Incident dump) {
    if (taken_.emplace(dump.id, dump.node, dump.job.key).second) all_.push_back(std::move(dump));
  }

  void add_path(const fs::path& path) {
    if (!fs::is_directory(path)) return add(store::load(path));
    std::vector<fs::path> files = files_below(path);
    std::erase_if(files, [](const fs::path& file) { return !is_named_like_a_dump(file); });
    if (files.empty()) throw std::runtime_error(path.string() + " holds no incident");
    add_files(files);
    if (!all_.empty()) add_beside(fs::canonical(path), all_.back().id);
  }

  // Returns whether there is such an incident.
  bool add_id(const Query& query, const std::string& id) {
    const fs::path local = fs::path(kLocalDumpDir) / id;
    bool is_found = query.socket.empty() && is_readable(local);
    if (is_found) add_path(local);
    const Answers answers = ask_all(query.socket, {{"command", "incident"}, {"id", valid_utf8(id)}});
    for (const Answer& answer : answers.list) {
      if (answer.reply.at("incident").is_null()) continue;
      add(model::incident_from_json(json::serialize(answer.reply.at("incident"))));
      add_beside(text_at(answer.reply, "dump_path"), id);
      is_found = true;
    }
    return is_found;
  }

  const std::vector<Incident>& all() const { return all_; }

 private:
  void add_files(const std::vector<fs::path>& files) {
    try_each(files, [this](const fs::path& file) { add(store::load(file)); });
  }

  // Nodes that share a dump directory.
  void add_beside(const fs::path& folder, const std::string& id) {
    add_files(store::files_beside(folder, id));
  }

  std::set<std::tuple<std::string, std::string, std::string>> taken_;
  std::vector<Incident> all_;
};

// The newest dump, and those of other nodes that belong with it.
Views newest_of(const std::vector<Incident>& dumps) {
  if (dumps.empty()) throw std::runtime_error("no dump can be read");
  std::vector<std::size_t> order(dumps.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&dumps](std::size_t at) { return dumps[at].opened_at; });
  const Incident& newest = dumps[order.front()];

  Views views;
  std::set<std::string> nodes;
  const auto take = [&](const Incident& dump) {
    if (nodes.insert(dump.node).second) views.push_back(dump);
  };
  for (const judge::Episode& episode : judge::find_episodes(dumps)) {
    if (std::ranges::count(episode, order.front(), &judge::Witness::dump) == 0) continue;
    for (const judge::Witness& witness : episode) take(dumps[witness.dump]);
  }
  // Dumps of a job that moves show no common state, and yet fit on one time line.
  for (const std::size_t at : order) {
    const Incident& dump = dumps[at];
    if (judge::was_asked_for(newest) && judge::was_asked_for(dump) &&
        judge::launcher_key_of(dump.job) == judge::launcher_key_of(newest.job))
      take(dump);
  }
  if (views.size() < dumps.size())
    say(fmt::format("this is the newest incident, {}; other dumps are left out", newest.id));
  return views;
}

}  // namespace

Views find_views(const Query& query, const std::vector<std::string>& subjects) {
  if (subjects.empty()) {
    const Answers daemons = status_of_all(query.socket);
    if (const std::optional<RunningJob> job = find_one_job(daemons.list, "")) return views_of(*job);
    throw std::runtime_error(describe_no_job(daemons.list, "") + "; give an incident's id or a dump");
  }
  // A job goes first, since it is named after its script, which may lie here.
  const Answers daemons = ask_all(query.socket, {{"command", "status"}});
  if (subjects.size() == 1) {
    if (const std::optional<RunningJob> job = find_one_job(daemons.list, subjects[0])) return views_of(*job);
  }
  Dumps dumps;
  for (const std::string& subject : subjects) {
    if (is_readable(subject)) {
      dumps.add_path(subject);
    } else if (const std::string id = id_in(subject); id.empty() || !dumps.add_id(query, id)) {
      throw std::runtime_error(
          fmt::format("\"{}\" is neither a readable path nor an incident of yours, and {}", subject,
                      subjects.size() == 1 ? describe_no_job(daemons.list, subject)
                                           : "a running job must be given alone"));
    }
  }
  return newest_of(dumps.all());
}

}  // namespace ncclwatch::cli
