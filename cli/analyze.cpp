#include <fmt/core.h>

#include <algorithm>

#include "cli/commands.h"
#include "cli/dump_files.h"
#include "cli/recordings/collection.h"
#include "cli/try_each.h"
#include "lib/judge/dumps/reanalyze.h"
#include "lib/report/places.h"
#include "lib/report/report.h"
#include "lib/store/store.h"

namespace ncclwatch::cli {
namespace {

namespace fs = std::filesystem;

// Gives our own dumps at `path`, and hands other files to `others`.
std::vector<fs::path> sort_files(const fs::path& path, recordings::Collection& others) {
  std::vector<fs::path> own = store::find_dumps(path);
  if (!fs::is_directory(path)) {
    if (!is_named_like_a_dump(path) && others.add(path, true)) own.clear();
    return own;
  }
  bool holds_others = false;
  for (const fs::path& file : files_below(path)) {
    if (is_named_like_a_dump(file)) {
      own.push_back(file);
    } else if (file.filename() != "report.txt") {
      holds_others |= others.add(file, false);
    }
  }
  if (own.empty() && !holds_others)
    say(path.string() + " holds no incident, Flight Recorder dump or answer of RAS");
  std::ranges::sort(own);
  own.erase(std::unique(own.begin(), own.end()), own.end());
  return own;
}

model::Incident load_own(const fs::path& file) {
  try {
    return store::load(file);
  } catch (const std::runtime_error& error) {
    if (file.extension() == ".json") throw;
    throw std::runtime_error(
        fmt::format("{}; if it is a job's log, use ncclwatch doctor --log", error.what()));
  }
}

void print(const Query& query, bool as_html, const std::vector<recordings::Explanation>& reports) {
  if (as_html && reports.size() != 1) {
    throw std::runtime_error(
        fmt::format("a page shows one incident, and these paths hold {}", reports.size()));
  }
  const auto text = query.full ? report::full_report : report::brief_report;
  const auto form = as_html ? report::html_report : text;
  std::string_view separator;
  if (query.json) fmt::print("[");
  for (const auto& [incident, place] : reports) {
    fmt::print("{}{}", separator, query.json ? report::json_report(incident) : form(incident, place));
    if (!query.json && !as_html && report::is_of_another_tool(incident))
      fmt::print("To catch a hang live: {}\n", recordings::kLiveCommand);
    separator = query.json ? ",\n" : "\n";
  }
  if (query.json) fmt::print("]\n");
}

}  // namespace

int analyze(const Query& query, const std::vector<std::string>& paths, bool as_html) {
  std::vector<fs::path> files;
  recordings::Collection others;
  const bool all_found = try_each(paths, [&](const std::string& path) {
    std::ranges::move(sort_files(path, others), std::back_inserter(files));
  });

  std::vector<model::Incident> dumps;
  std::vector<std::string> folders;
  const bool all_read = try_each(files, [&](const fs::path& file) {
    dumps.push_back(load_own(file));
    folders.push_back(fs::absolute(file).parent_path().lexically_normal());
  });
  std::vector<recordings::Explanation> reports;
  for (auto& [judged, sources] : judge::reanalyze_together(std::move(dumps))) {
    std::string place = folders[sources.front()];
    if (sources.size() > 1) place += fmt::format(" and {} more", sources.size() - 1);
    reports.push_back({std::move(judged), std::move(place)});
  }

  recordings::Outcome outcome = others.explain_all(!files.empty());
  for (const std::string& remark : outcome.remarks) say(remark);
  std::ranges::move(outcome.explanations, std::back_inserter(reports));
  print(query, as_html, reports);
  return all_found && all_read && outcome.is_all_read && !reports.empty() ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace ncclwatch::cli
