#include "daemon/evidence/unwind/users_files.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <sys/xattr.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <span>
#include <stdexcept>

#include "daemon/evidence/unwind/job_user.h"
#include "lib/base/procfs.h"

namespace ncclwatch::evidence {
namespace {

constexpr int kMaxLinks = 40;
// A file server's clock may differ from ours.
constexpr std::chrono::seconds kClockError{3};

std::chrono::seconds seconds_on(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return std::chrono::seconds(time.tv_sec);
}

// In XDR: a count, and for each entry its type, flags, mask and a padded name.
bool only_allows(std::span<const std::uint32_t> nfs4_list) {
  std::size_t at = 1;
  while (at + 4 <= nfs4_list.size() && nfs4_list[at] == 0) at += 4 + (ntohl(nfs4_list[at + 3]) + 3ULL) / 4;
  return at == nfs4_list.size();
}

// It has an access list that may, or that cannot be read.
bool may_deny_more_than_its_mode(const Descriptor& file) {
  const auto is_absent = [] { return errno == ENODATA || errno == ENOTSUP; };
  const std::string path = path_of(file);
  if (getxattr(path.c_str(), "system.posix_acl_access", nullptr, 0) >= 0 || !is_absent()) return true;
  std::array<std::uint32_t, 1024> words{};
  const ssize_t bytes = getxattr(path.c_str(), "system.nfs4_acl", words.data(), sizeof words);
  return bytes >= 0 ? !only_allows(std::span(words).first(bytes / sizeof words[0])) : !is_absent();
}

// The next name is the last.
void push_names(std::string_view path, std::vector<std::string>& names) {
  const std::vector<std::string_view> parts = split(path, "/");
  names.insert(names.end(), parts.rbegin(), parts.rend());
}

}  // namespace

UsersFiles::UsersFiles(const Path& procfs, TargetProcess target)
    : process_(process_directory(procfs, target.pid)), uid_(target.uid) {
  require_user_may_inspect(procfs, target);
  const auto status = read_file(process_ / "status");
  const auto stat = read_stat(process_);
  working_folder_ = read_link(process_ / "cwd").value_or("");
  root_ = Descriptor(::open((process_ / "root").c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  if (!status || !stat || !root_) throw std::runtime_error(describe_failure(process_));
  require_user_may_inspect(procfs, target);

  if (const auto ids = split(field(*status, "Gid")); !ids.empty())
    groups_.push_back(to_number<gid_t>(ids.back()));
  for (const std::string_view group : split(field(*status, "Groups")))
    groups_.push_back(to_number<gid_t>(group));
  started_at_ = seconds_on(CLOCK_REALTIME) - seconds_on(CLOCK_BOOTTIME) +
                std::chrono::ceil<std::chrono::seconds>(stat->started);
}

bool UsersFiles::allows(const Descriptor& file, const struct stat& status, mode_t access) const {
  if (uid_ == 0 || uid_ == geteuid()) return true;
  if (status.st_uid == uid_) return (status.st_mode & access << 6) != 0;
  if (may_deny_more_than_its_mode(file)) return false;
  return (status.st_mode & (std::ranges::count(groups_, status.st_gid) > 0 ? access << 3 : access)) != 0;
}

Descriptor UsersFiles::find(const std::string& path, struct stat& status) const {
  std::vector<std::string> names;
  push_names(path, names);
  if (!path.starts_with('/')) push_names(working_folder_, names);
  std::vector<Descriptor> trail;
  for (int links = 0; !names.empty();) {
    const std::string name = std::move(names.back());
    names.pop_back();
    const Descriptor& folder = trail.empty() ? root_ : trail.back();
    if (fstat(folder.get(), &status) != 0 || !allows(folder, status, S_IXOTH)) return Descriptor();
    if (name == ".." && !trail.empty()) trail.pop_back();
    if (name == "." || name == "..") continue;

    Descriptor next(openat(folder.get(), name.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
    if (!next || fstat(next.get(), &status) != 0) return Descriptor();
    if (!S_ISLNK(status.st_mode)) {
      trail.push_back(std::move(next));
      continue;
    }
    std::array<char, PATH_MAX> target{};
    if (++links > kMaxLinks || readlinkat(next.get(), "", target.data(), target.size() - 1) <= 0)
      return Descriptor();
    if (target[0] == '/') trail.clear();
    push_names(target.data(), names);
  }
  return !trail.empty() && fstat(trail.back().get(), &status) == 0 ? std::move(trail.back()) : Descriptor();
}

Descriptor UsersFiles::open(const std::string& path) const {
  return open_past_root_squash(process_, [&] { return open_as_we_are(path); });
}

Descriptor UsersFiles::open_as_we_are(const std::string& path) const {
  struct stat status{};
  const Descriptor file = find(path, status);
  // The kernel's own files take no room, and their modes do not tell who may read them.
  if (!file || !S_ISREG(status.st_mode) || status.st_blocks == 0 || !allows(file, status, S_IROTH) ||
      std::max(status.st_mtime, status.st_ctime) > (started_at_ + kClockError).count()) {
    return Descriptor();
  }
  return Descriptor(::open(path_of(file).c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
}

}  // namespace ncclwatch::evidence
