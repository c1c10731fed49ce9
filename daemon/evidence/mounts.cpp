#include "daemon/evidence/mounts.h"

#include <algorithm>

namespace ncclwatch::evidence {
namespace {

// The kernel writes a space as \040.
std::string unescape(std::string_view text) {
  std::string plain;
  while (!text.empty()) {
    const bool escaped = text[0] == '\\' && text.size() >= 4;
    plain += escaped ? static_cast<char>(to_number(text.substr(1, 3), 8)) : text[0];
    text.remove_prefix(escaped ? 4 : 1);
  }
  return plain;
}

}  // namespace

std::vector<Mount> read_mounts(const Path& task) {
  const std::string text = read_file(task / "mountinfo").value_or("");
  std::vector<Mount> mounts;
  for (const std::string_view line : split(text, "\n")) {
    const auto words = split(line, " ");
    const auto dash = std::ranges::find(words, "-");
    if (dash - words.begin() < 6 || words.end() - dash < 3) continue;
    mounts.push_back({.id = to_number<int>(words[0]),
                      .root = unescape(words[3]),
                      .point = unescape(words[4]),
                      .type = std::string(dash[1]),
                      .options = std::string(words.back())});
  }
  return mounts;
}

std::string describe_mount(const std::vector<Mount>& mounts, int id, std::string_view path) {
  const Mount* best = nullptr;
  for (const Mount& mount : mounts) {
    if (mount.id == id) {
      best = &mount;
      break;
    }
    if (lies_under(path, mount.point) && (!best || mount.point.size() >= best->point.size())) best = &mount;
  }
  return best ? best->point + " (" + best->type + ")" : "";
}

}  // namespace ncclwatch::evidence
