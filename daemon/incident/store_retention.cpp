#include "daemon/incident/store_retention.h"

#include <algorithm>
#include <array>
#include <fstream>
#include <optional>
#include <vector>

namespace ncclwatch::incident {
namespace {

namespace fs = std::filesystem;

constexpr const char* kClaimFile = ".written-by";
// The claim goes last, so that a removal that was cut short is finished later.
constexpr std::array kOwnFiles{"incident.json", "incident.json.partial", "report.txt", "report.txt.partial",
                               kClaimFile};

struct Dump {
  fs::path folder;
  fs::file_time_type written_at = fs::file_time_type::min();
  std::uint64_t bytes = 0;
};

// It names the folder too, so that a copy under another name is not claimed.
std::string claim_for(const fs::path& folder, const std::string& node) {
  return node + " " + folder.filename().string();
}

bool is_claimed(const fs::path& folder, const std::string& node) {
  std::array<char, 1024> line{};
  std::ifstream(folder / kClaimFile).getline(line.data(), line.size());
  return line.data() == claim_for(folder, node);
}

std::optional<Dump> own_dump(const fs::directory_entry& entry, const std::string& node) try {
  if (!fs::is_directory(entry.symlink_status())) return std::nullopt;
  Dump dump{.folder = entry.path()};
  for (const fs::directory_entry& file : fs::directory_iterator(dump.folder)) {
    const bool has_own_name = std::ranges::count(kOwnFiles, file.path().filename().string()) > 0;
    if (!has_own_name || !fs::is_regular_file(file.symlink_status())) return std::nullopt;
    dump.written_at = std::max(dump.written_at, file.last_write_time());
    dump.bytes += file.file_size();
  }
  return is_claimed(dump.folder, node) ? std::optional(dump) : std::nullopt;
} catch (const fs::filesystem_error&) {
  return std::nullopt;  // What cannot be read is not known to be ours.
}

}  // namespace

void claim_dump(const fs::path& folder, const std::string& node) {
  if (!is_claimed(folder, node)) std::ofstream(folder / kClaimFile) << claim_for(folder, node) << '\n';
}

int prune_dumps(const fs::path& dump_dir, const Pruning& pruning) {
  std::vector<Dump> dumps;
  std::uint64_t total = 0;
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(dump_dir, absent)) {
    if (std::optional<Dump> dump = own_dump(entry, pruning.node)) {
      total += dump->bytes;
      if (!pruning.open_ids.contains(dump->folder.filename())) dumps.push_back(std::move(*dump));
    }
  }
  std::ranges::sort(dumps, {}, &Dump::written_at);

  int removed = 0;
  const fs::file_time_type now = fs::file_time_type::clock::now();
  for (const Dump& dump : dumps) {
    const bool is_too_old = pruning.max_age.count() != 0 && dump.written_at < now - pruning.max_age;
    const bool is_too_much = pruning.max_bytes != 0 && total > pruning.max_bytes;
    if (!is_too_old && !is_too_much) break;
    for (const char* name : kOwnFiles) fs::remove(dump.folder / name);
    fs::remove(dump.folder);
    total -= dump.bytes;
    ++removed;
  }
  return removed;
}

}  // namespace ncclwatch::incident
