#include "cli/dump_files.h"

#include <unistd.h>

#include <algorithm>

namespace ncclwatch::cli {
namespace {

namespace fs = std::filesystem;

// Enough for a copy such as NODE/var/lib/ncclwatch/ID/incident.json.
constexpr int kMaxDepth = 5;

}  // namespace

bool is_named_like_a_dump(const fs::path& file) {
  return file.extension() == ".json" && file.stem().string().find("incident") != std::string::npos;
}

std::vector<fs::path> files_below(const fs::path& folder) {
  std::vector<fs::path> files;
  // Other users' incidents are not readable, and are passed over.
  fs::recursive_directory_iterator entry(folder, fs::directory_options::skip_permission_denied);
  for (; entry != fs::recursive_directory_iterator(); ++entry) {
    if (entry.depth() == kMaxDepth) entry.disable_recursion_pending();
    std::error_code unreadable;
    if (entry->is_regular_file(unreadable) && !entry->path().filename().string().starts_with('.'))
      files.push_back(entry->path());
  }
  std::ranges::sort(files);
  return files;
}

std::string id_in(fs::path path) {
  if (!path.has_filename() || path.filename() == "incident.json") path = path.parent_path();
  return path.filename();
}

bool is_readable(const fs::path& path) {
  return access(path.c_str(), R_OK) == 0;
}

}  // namespace ncclwatch::cli
