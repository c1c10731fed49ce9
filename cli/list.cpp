#include "cli/list.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/json/serialize.hpp>
#include <filesystem>
#include <map>

#include "cli/discovery.h"
#include "cli/table.h"
#include "cli/try_each.h"
#include "lib/base/strings.h"
#include "lib/base/text.h"
#include "lib/store/catalog.h"

namespace ncclwatch::cli {
namespace {

namespace fs = std::filesystem;
namespace json = boost::json;
using store::Entry;

constexpr int kMaxDays = 10'000;
constexpr std::size_t kMaxCulpritsLength = 40;

std::optional<Time> parse_date(const std::string& text) {
  for (const char* rest : {"", "Z", ":00Z", "T00:00:00Z"}) {
    const std::optional<Time> time = parse_timestamp(text + rest);
    // February 30 would be read as a day in March.
    if (time && text.starts_with(format_utc(*time, {}, "%Y-%m-%d"))) return time;
  }
  return std::nullopt;
}

Time parse_since(const std::string& text) {
  const Time now = Time::clock::now() + current_wall_offset();
  if (const std::optional<Duration> age = parse_duration(text)) return now - *age;
  if (text.ends_with('d')) {
    const std::optional<int> days = whole_number(text.substr(0, text.size() - 1));
    if (days && *days <= kMaxDays) return now - std::chrono::days(*days);
  }
  if (const std::optional<Time> date = parse_date(text)) return *date;
  throw settings::BadValue(
      fmt::format("--since \"{}\" is neither an age such as 12h or 7d, nor a UTC time such as 2026-12-25 or "
                  "2026-12-25T03:00",
                  text));
}

// What one command has found.
struct Findings {
  std::vector<Entry> entries;
  bool is_complete = true;

  void add_folder(const std::string& path) {
    if (path.empty()) throw std::runtime_error("the name of a folder is empty");
    store::Catalog catalog = store::read_catalog(fs::absolute(path).lexically_normal());
    std::ranges::move(catalog.entries, std::back_inserter(entries));
    for (const std::string& problem : catalog.problems) complain(problem);
    if (catalog.closed_folders > 0)
      say(fmt::format("left out {} in {} that you may not read", counted(catalog.closed_folders, "folder"),
                      path));
  }

  // The node's dumps are closed to users, so its daemon reads them.
  void add_daemons(const std::string& socket) {
    const Answers answers = ask_all(socket, {{"command", "list"}});
    is_complete = answers.complete;
    for (const Answer& answer : answers.list) {
      for (const json::value& entry : answer.reply.at("incidents").as_array())
        entries.push_back(store::entry_from_json(entry));
      for (const json::value& problem : answer.reply.at("problems").as_array()) complain(problem.as_string());
    }
    if (socket.empty() && fs::exists(kLocalDumpDir)) {
      add_folder(kLocalDumpDir);
    } else if (answers.list.empty() && answers.complete) {
      say(fmt::format("no daemon is running, and there is no ./{}; give a folder to look elsewhere",
                      kLocalDumpDir));
    }
  }

  void complain(std::string_view problem) {
    say(problem);
    is_complete = false;
  }
};

std::string format_hours(double gpu_seconds) {
  return fmt::format("{:.2f}", gpu_seconds / 3600);
}

std::string name_culprit(const Entry& entry) {
  std::string nodes = name_nodes(entry.culprit_nodes);
  if (entry.culprits.empty()) return nodes;
  std::string ranks = name_ranks(entry.culprits);
  if (ranks.size() > kMaxCulpritsLength) ranks = counted(entry.culprits.size(), "rank");
  return nodes.empty() ? ranks : ranks + " on " + nodes;
}

void print_incidents(const std::vector<Entry>& entries) {
  std::vector<Row> rows{{"INCIDENT", "USER", "KIND", "SEVERITY", "FAULT", "IDLE", "GPU-HOURS", "CULPRIT"}};
  for (const Entry& entry : entries) {
    rows.push_back({entry.id, entry.user, entry.kind,
                    fmt::format("{}{}", model::name_of(entry.severity), entry.is_open ? ", open" : ""),
                    entry.fault, entry.is_stall ? approximate(idle_time(entry)) : "",
                    format_hours(gpu_seconds(entry)), name_culprit(entry)});
  }
  print_table(std::move(rows));
}

struct Total {
  std::string name;
  std::size_t incidents = 0;
  std::size_t critical = 0;
  std::size_t infrastructure = 0;
  double gpu_seconds = 0;

  // An incident that blames several nodes counts for each, but they share its cost.
  void add(const Entry& entry, std::size_t sharers) {
    ++incidents;
    critical += entry.severity == model::Severity::critical ? 1 : 0;
    infrastructure += entry.fault == "infrastructure" ? 1 : 0;
    gpu_seconds += store::gpu_seconds(entry) / static_cast<double>(sharers);
  }
};

std::vector<std::string> groups_of(const Entry& entry, const std::string& by) {
  if (by == "user") return {entry.user};
  if (by == "kind") return {entry.kind};
  return entry.culprit_nodes.empty() ? std::vector<std::string>(1) : entry.culprit_nodes;
}

// The costliest first. Of nodes, first those that were at fault themselves.
std::vector<Total> totals_by(const std::vector<Entry>& entries, const std::string& by) {
  std::map<std::string, Total> by_name;
  for (const Entry& entry : entries) {
    const std::vector<std::string> names = groups_of(entry, by);
    for (const std::string& name : names)
      by_name.try_emplace(name, Total{.name = name}).first->second.add(entry, names.size());
  }
  std::vector<Total> totals;
  totals.reserve(by_name.size());
  for (auto& [name, total] : by_name) totals.push_back(std::move(total));
  std::ranges::stable_sort(totals, std::greater(), [&by](const Total& total) {
    return std::pair(by == "node" && !total.name.empty() ? total.infrastructure : 0, total.gpu_seconds);
  });
  return totals;
}

void print_totals(const std::vector<Total>& totals, std::string by) {
  std::ranges::transform(by, by.begin(), [](unsigned char letter) { return std::toupper(letter); });
  std::vector<Row> rows{{by, "INCIDENTS", "CRITICAL", "INFRASTRUCTURE", "GPU-HOURS"}};
  for (const Total& total : totals) {
    rows.push_back({total.name, std::to_string(total.incidents), std::to_string(total.critical),
                    std::to_string(total.infrastructure), format_hours(total.gpu_seconds)});
  }
  print_table(std::move(rows));
}

void print_text(const std::vector<Entry>& entries, const std::optional<std::string>& by) {
  if (entries.empty()) return fmt::print("no incidents\n");
  if (by) {
    print_totals(totals_by(entries, *by), *by);
  } else {
    print_incidents(entries);
  }
  Total all;
  for (const Entry& entry : entries) all.add(entry, 1);
  fmt::print("\n{}, {} critical; {} GPU-hours idle\n", counted(all.incidents, "incident"), all.critical,
             format_hours(all.gpu_seconds));
}

void print_json(const std::vector<Entry>& entries, const std::optional<std::string>& by) {
  std::string_view separator;
  const auto print = [&separator](const json::object& item) {
    fmt::print("{}{}", std::exchange(separator, ",\n"), json::serialize(item));
  };
  fmt::print("[");
  if (by) {
    for (const Total& total : totals_by(entries, *by)) {
      print({{*by, total.name},
             {"incidents", total.incidents},
             {"critical", total.critical},
             {"infrastructure", total.infrastructure},
             {"gpu_hours", total.gpu_seconds / 3600}});
    }
  } else {
    for (const Entry& entry : entries) print(to_json(entry));
  }
  fmt::print("]\n");
}

}  // namespace

int list(const Query& query, const ListOptions& options) {
  const Time since = options.since ? parse_since(*options.since) : Time::min();
  if (options.by && options.by != "node" && options.by != "user" && options.by != "kind")
    throw settings::BadValue(fmt::format("--by \"{}\" is not node, user or kind", *options.by));

  Findings found;
  if (options.folders.empty()) found.add_daemons(query.socket);
  const bool all_read =
      try_each(options.folders, [&found](const std::string& path) { found.add_folder(path); });
  // `ncclwatch dump` of a healthy job has no kind.
  std::erase_if(found.entries, [](const Entry& entry) { return entry.is_test || entry.kind == "none"; });
  std::vector<Entry> entries = store::merge_copies(std::move(found.entries));
  std::erase_if(entries, [since](const Entry& entry) { return entry.until < since; });
  (query.json ? print_json : print_text)(entries, options.by);
  return all_read && found.is_complete ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace ncclwatch::cli
