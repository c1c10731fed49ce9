#include "lib/store/catalog.h"

#include <fmt/core.h>

#include <algorithm>
#include <future>
#include <map>
#include <span>
#include <system_error>
#include <tuple>

#include "lib/base/strings.h"
#include "lib/store/head.h"
#include "lib/store/store.h"

namespace ncclwatch::store {
namespace {

namespace fs = std::filesystem;

// Enough for a copy such as NODE/var/lib/ncclwatch/ID/incident.json.
constexpr int kMaxDepth = 5;
// A shared folder's server answers several requests at once.
constexpr std::size_t kMaxReaders = 8;
constexpr std::size_t kMinPerReader = 64;

template <typename Item>
void move_all(std::vector<Item>& from, std::vector<Item>& to) {
  std::ranges::move(from, std::back_inserter(to));
}

std::vector<fs::directory_entry> entries_in(const fs::path& folder, std::error_code& error) {
  std::vector<fs::directory_entry> entries;
  for (fs::directory_iterator next(folder, error), end; next != end; next.increment(error))
    entries.push_back(*next);
  return entries;
}

void add_dump(const fs::path& file, Catalog& catalog) try {
  catalog.entries.push_back(read_head(file));
} catch (const std::runtime_error& error) {
  // Retention may have removed it meanwhile.
  if (std::error_code unknown; fs::exists(file, unknown) || unknown)
    catalog.problems.emplace_back(error.what());
}

void add_below(const fs::directory_entry& entry, int depth, Catalog& catalog) {
  std::error_code error;
  if (!entry.is_directory(error)) {
    // Copies from several nodes may have been renamed.
    const std::string name = entry.path().filename();
    if (name.ends_with(".json") && contains(name, "incident") && entry.is_regular_file(error))
      add_dump(entry.path(), catalog);
    return;
  }
  if (const fs::path file = entry.path() / kIncidentFile; fs::is_regular_file(file, error))
    return add_dump(file, catalog);
  if (depth == kMaxDepth || entry.is_symlink(error)) return;
  for (const fs::directory_entry& inner : entries_in(entry.path(), error))
    add_below(inner, depth + 1, catalog);
  if (error == std::errc::permission_denied) ++catalog.closed_folders;
}

Catalog read_some(std::span<const fs::directory_entry> entries) {
  Catalog catalog;
  for (const fs::directory_entry& entry : entries) add_below(entry, 0, catalog);
  return catalog;
}

// `ncclwatch dump` made it.
bool was_asked_for(const Entry& entry) {
  return !entry.is_open && entry.until == entry.opened_at;
}

auto authority_of(const Entry& entry) {
  return std::tuple(entry.kind != "unknown", !was_asked_for(entry), entry.severity,
                    entry.leader == entry.nodes.front(), entry.until);
}

void absorb(Entry& kept, Entry other) {
  if (authority_of(other) > authority_of(kept)) std::swap(kept, other);
  // A node that has died leaves its copy open for ever.
  if (other.until > kept.until && !was_asked_for(other)) kept.is_open = other.is_open;
  kept.until = std::max(kept.until, other.until);
  kept.opened_at = std::min(kept.opened_at, other.opened_at);
  kept.severity = std::max(kept.severity, other.severity);
  kept.is_stall = kept.is_stall || other.is_stall;
  for (std::size_t index = 0; index < std::min(other.nodes.size(), other.paths.size()); ++index) {
    if (std::ranges::count(kept.paths, other.paths[index]) > 0 &&
        std::ranges::count(kept.nodes, other.nodes[index]) > 0)
      continue;
    kept.nodes.push_back(std::move(other.nodes[index]));
    kept.paths.push_back(std::move(other.paths[index]));
  }
}

std::string tenant_of(const Entry& entry) {
  return model::tenant_of(entry.uid, entry.kubernetes_namespace);
}

// With etcd, a job's nodes share the id. Without it, two jobs on two nodes can have the same one.
std::vector<Entry> merge_by_id(std::vector<Entry> entries) {
  std::map<std::tuple<std::string, std::string, std::string>, std::size_t> places;
  std::vector<Entry> merged;
  for (Entry& entry : entries) {
    const auto [place, is_new] = places.try_emplace(
        {entry.id, tenant_of(entry), entry.leader.empty() ? entry.job_key : ""}, merged.size());
    if (is_new) {
      merged.push_back(std::move(entry));
    } else {
      absorb(merged[place->second], std::move(entry));
    }
  }
  return merged;
}

// Nodes that judge alone each open an incident of their own. `later` began no earlier than `earlier`.
bool is_same_stall(const Entry& earlier, const Entry& later) {
  if (later.since > earlier.until) return false;
  return later.id == earlier.id || was_asked_for(earlier) || was_asked_for(later) ||
         std::ranges::find_first_of(earlier.nodes, later.nodes) == earlier.nodes.end();
}

}  // namespace

Catalog read_catalog(const fs::path& path) {
  std::error_code error;
  if (fs::is_regular_file(path, error)) return {.entries = {read_head(path)}};
  const std::vector<fs::directory_entry> entries = entries_in(path, error);
  if (error) throw std::system_error(error, fmt::format("cannot read {}", path.string()));

  const std::size_t share = std::max(kMinPerReader, entries.size() / kMaxReaders + 1);
  std::vector<std::future<Catalog>> parts;
  for (std::size_t first = 0; first < entries.size(); first += share) {
    parts.push_back(
        std::async(read_some, std::span(entries).subspan(first, std::min(share, entries.size() - first))));
  }
  Catalog catalog;
  for (std::future<Catalog>& part : parts) {
    Catalog some = part.get();
    move_all(some.entries, catalog.entries);
    move_all(some.problems, catalog.problems);
    catalog.closed_folders += some.closed_folders;
  }
  std::ranges::sort(catalog.problems);
  return catalog;
}

std::vector<Entry> merge_copies(std::vector<Entry> entries) {
  entries = merge_by_id(std::move(entries));
  std::ranges::sort(entries, {}, [](const Entry& entry) { return std::tie(entry.since, entry.id); });
  std::map<std::pair<std::string, std::string>, std::size_t> latest;  // By job.
  std::vector<Entry> merged;
  for (Entry& entry : entries) {
    // Each node names its own stragglers.
    if (!entry.job_key.empty() && entry.kind != "straggler") {
      const auto [place, is_new] = latest.try_emplace({tenant_of(entry), entry.job_key});
      if (!is_new && is_same_stall(merged[place->second], entry)) {
        absorb(merged[place->second], std::move(entry));
        continue;
      }
      place->second = merged.size();
    }
    merged.push_back(std::move(entry));
  }
  std::ranges::sort(merged, {}, [](const Entry& entry) { return std::tie(entry.opened_at, entry.id); });
  return merged;
}

}  // namespace ncclwatch::store
