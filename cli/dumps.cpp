#include <fmt/format.h>

#include <algorithm>
#include <boost/json/serialize.hpp>

#include "cli/client.h"
#include "cli/commands.h"
#include "cli/discovery.h"
#include "cli/dump_files.h"
#include "cli/output.h"
#include "cli/running_jobs.h"
#include "cli/try_each.h"
#include "lib/base/text.h"
#include "lib/judge/dumps/merge.h"
#include "lib/model/json.h"
#include "lib/report/report.h"
#include "lib/store/folders.h"
#include "lib/store/store.h"

// The commands that make and read dumps: show and dump.
namespace ncclwatch::cli {
namespace {

namespace fs = std::filesystem;
namespace json = boost::json;

struct Dump {
  model::Incident incident;
  std::string folder;
};

Dump load_dump(const fs::path& file) {
  return {store::load(file), fs::absolute(file).parent_path().lexically_normal()};
}

model::Incident incident_in(const json::value& reply) {
  return model::incident_from_json(json::serialize(reply.at("incident")));
}

// With the ranks of the job's other nodes, as far as their dumps lie beside it.
Dump whole(Dump own) {
  if (!own.incident.job_wide) return own;
  std::vector<model::Incident> dumps{own.incident};
  std::vector<std::string> folders{own.folder};
  try_each(store::files_beside(own.folder, own.incident.id), [&](const fs::path& file) {
    Dump other = load_dump(file);
    if (other.incident.id != own.incident.id) return;
    dumps.push_back(std::move(other.incident));
    folders.push_back(std::move(other.folder));
  });
  const judge::Episode episode = judge::find_episodes(dumps).front();
  if (episode.size() == 1) return own;
  model::Incident merged = judge::merge(dumps, episode);
  merged.verdict.notes.insert(merged.verdict.notes.begin(), judge::note_on_merge(dumps, episode));
  return {std::move(merged), fmt::format("{} and {} more", std::ranges::min(folders), episode.size() - 1)};
}

// The newest at `path`, if it holds any.
void add_stored(std::vector<Dump>& found, const fs::path& path) {
  const std::vector<fs::path> files = store::find_dumps(path);
  if (files.empty()) return;
  Dump newest = load_dump(files.back());
  found.push_back(fs::is_directory(path) ? whole(std::move(newest)) : std::move(newest));
}

std::vector<Dump> find_to_show(const Query& query, const std::string& id_or_path) {
  std::vector<Dump> found;
  if (is_readable(id_or_path)) {
    add_stored(found, id_or_path);
    return found;
  }
  const std::string id = id_in(id_or_path);
  for (const Answer& answer : ask_all(query.socket, {{"command", "incident"}, {"id", valid_utf8(id)}}).list) {
    if (answer.reply.at("incident").is_null()) continue;
    found.push_back({incident_in(answer.reply), text_at(answer.reply, "dump_path")});
  }
  const fs::path local = fs::path(kLocalDumpDir) / id;
  if (query.socket.empty() && is_readable(local)) add_stored(found, local);
  return found;
}

// The newest incident, in the account that covers most of its job.
const Dump& choose(const std::vector<Dump>& found) {
  const model::Incident& newest =
      std::ranges::max_element(found, {}, [](const Dump& one) { return one.incident.opened_at; })->incident;
  return *std::ranges::max_element(found, {}, [&newest](const Dump& one) {
    const model::Incident& it = one.incident;
    const bool is_same = it.id == newest.id || (it.job_wide && it.job.id == newest.job.id &&
                                                it.resolved_at.value_or(Time::max()) >= newest.opened_at);
    return std::tuple(is_same, it.job_wide.has_value(), it.ranks.size(), it.opened_at);
  });
}

std::string describe_absence(const std::string& id_or_path) {
  if (is_readable(id_or_path)) return fmt::format("{} holds no incident", id_or_path);
  if (id_or_path.empty()) {
    return fmt::format("no daemon has an incident of yours, nor has ./{}; give a path to look elsewhere",
                       kLocalDumpDir);
  }
  return fmt::format("\"{}\" is neither a readable path, nor an incident of yours in a daemon or in ./{}",
                     id_or_path, kLocalDumpDir);
}

// It is this process that writes, so the files are the user's own.
Dump capture(const RunningJob& job, const fs::path& dump_dir) {
  model::Incident captured = incident_in(ask(job.socket, {{"command", "capture"}, {"job", job.key}}));
  const std::string folder = store::new_folder(dump_dir, captured);
  store::store(folder, captured, report::full_report(captured, folder));
  return {std::move(captured), folder};
}

}  // namespace

int show(const Query& query, const std::string& id_or_path, bool as_html) {
  const std::vector<Dump> found = find_to_show(query, id_or_path);
  if (found.empty()) throw std::runtime_error(describe_absence(id_or_path));
  const Dump& newest = choose(found);
  const auto text = query.full ? report::full_report : report::brief_report;
  const auto report = as_html ? report::html_report : text;
  fmt::print("{}", query.json ? report::json_report(newest.incident) + "\n"
                              : report(newest.incident, newest.folder));
  return EXIT_SUCCESS;
}

int dump(const Query& query, const std::string& job, const std::string& dump_dir) {
  const Answers daemons = status_of_all(query.socket);
  json::array stored;
  const bool all_stored = try_each(find_jobs(daemons.list, job), [&](const RunningJob& running) {
    const Dump made = capture(running, fs::absolute(dump_dir).lexically_normal());
    stored.push_back(
        json::object{{"id", made.incident.id}, {"job", running.id}, {"path", valid_utf8(made.folder)}});
    if (!query.json) fmt::print("{}\n", printable(made.folder));
  });
  if (query.json) fmt::print("{}\n", json::serialize(stored));
  return all_stored && daemons.complete ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace ncclwatch::cli
