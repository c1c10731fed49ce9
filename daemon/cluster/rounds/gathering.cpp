#include "daemon/cluster/rounds/gathering.h"

namespace ncclwatch::cluster {
namespace {

// Enough for a round that is under way to time out, and for the next. The command waits for 15 s.
constexpr Duration kTimeout = std::chrono::seconds(8);
constexpr std::size_t kMaxBytes = 32 << 20;

}  // namespace

Gathering::Gathering(Session& session, Keys keys, Time begins_at)
    : session_(session), keys_(std::move(keys)), begins_at_(begins_at) {}

bool Gathering::tick(Time now) {
  if (state_ == State::early && now >= begins_at_) {
    state_ = State::reading;
    call_ = session_.etcd().read(keys_.members(), 0, std::bind_front(&Gathering::take_members, this));
  }
  if (state_ != State::listening) return false;
  state_ = State::called;
  return true;
}

bool Gathering::is_over(Time now) const {
  return state_ == State::over || now - begins_at_ >= kTimeout;
}

void Gathering::take_members(const Answer& answer) {
  for (const Entry& entry : answer.entries) awaited_.insert(entry.key.substr(keys_.members().size()));
  state_ = awaited_.empty() ? State::over : State::listening;
  if (awaited_.empty()) return;
  // A report holds ages, so it must be seen as it arrives. One that is read later has no date.
  call_ = session_.etcd().watch(keys_.reports(), answer.revision,
                                std::bind_front(&Gathering::take_reports, this));
}

void Gathering::take_reports(const Answer& answer) {
  for (const Entry& entry : answer.entries) {
    const std::string node = entry.key.substr(keys_.reports().size());
    if (awaited_.erase(node) == 0 || entry.deleted || bytes_ > kMaxBytes) continue;
    bytes_ += entry.value.size();
    reports_[node] = {entry.value, session_.now()};
  }
  if (awaited_.empty() || !answer.error.empty()) state_ = State::over;
}

}  // namespace ncclwatch::cluster
