#include "daemon/cluster/rounds/seat.h"

#include "daemon/cluster/rounds/abridge.h"
#include "daemon/cluster/survey/survey.h"

namespace ncclwatch::cluster {
namespace {

// The outcome of a campaign comes through the watch on the leader's key.
constexpr Duration kBetweenCampaigns = std::chrono::seconds(2);

}  // namespace

Seat::Seat(Session& session, Keys keys, Heard heard)
    : session_(session),
      keys_(std::move(keys)),
      heard_(std::move(heard)),
      survey_(std::make_unique<Survey>(session_, keys_)) {}

Seat::~Seat() = default;

Survey* Seat::survey() {
  if (bulletin_.ambiguous || membership_.presence != Presence::staying) return nullptr;
  survey_->set_leading(leader_.has_value());
  return survey_.get();
}

bool Seat::is_failing(Time now) const {
  return writes_.keep_failing(now) || reads_.keep_failing(now) || (leader_ && leader_->is_failing(now));
}

void Seat::tick(const Sight& sight, const model::Ruling* to_go_on_with) {
  const Time now = sight.snapshot.taken_at;
  follow_session();
  hook_claim_.tick(now, sight.ruling != nullptr && sight.ruling->severity == model::Severity::critical);
  if (lease_ == 0) return;
  write(now);
  if (is_seated_ && !reading_ && reads_.is_due(now)) read();
  const bool is_done = bulletin_.over && membership_.ended;
  if (campaign_at_ && now >= *campaign_at_ && !is_done) campaign(to_go_on_with, now);
  if (!leader_) return;
  try {
    leader_->tick(sight);
  } catch (const std::exception&) {
    // Reading the key again starts a new one from the last bulletin.
    leader_.reset();
    reading_.reset();
    throw;
  }
}

void Seat::follow_session() {
  if (std::exchange(epoch_, session_.epoch()) == epoch_) return;
  reading_.reset();
  campaign_at_.reset();
  if (std::exchange(lease_, session_.lease()) == lease_) return;
  writing_.reset();
  leader_.reset();
  is_unwritten_ = true;
  may_have_keys_ = is_seated_ = has_leader_ = false;
}

void Seat::write(Time now) {
  if (!is_unwritten_ || writing_ || !writes_.is_due(now)) return;
  is_unwritten_ = false;
  may_have_keys_ = true;
  const std::string& node = session_.options().node;
  const Entry entry{keys_.members() + node, encode(membership_, node, now), lease_};
  writing_ = session_.etcd().put(entry, [this](const Answer& answer) {
    writing_.reset();
    if (!session_.accept(answer, writes_)) return rewrite();
    writes_.succeeded();
    is_seated_ = true;
  });
}

void Seat::send(const Report& report, Time now) {
  // Without a lease, the key would stay for ever.
  if (lease_ == 0) return;
  const std::string& node = session_.options().node;
  const Entry entry{keys_.reports() + node, encode(report, node, now), lease_};
  reporting_ = session_.etcd().put(entry, [this](const Answer& answer) {
    reporting_.reset();
    // Writing the membership again shows when etcd is back.
    if (!session_.accept(answer, writes_)) rewrite();
  });
}

void Seat::read() {
  const auto take_changes = [this](const Answer& answer) {
    if (!session_.accept(answer, reads_)) return reading_.reset();
    reads_.succeeded();
    for (const Entry& entry : answer.entries) take_leader(entry);
  };
  has_leader_ = false;
  reading_ = session_.etcd().read(keys_.leader(), 0, [this, take_changes](const Answer& answer) {
    reading_.reset();
    if (!session_.accept(answer, reads_)) return;
    take_leader(answer.entries.empty() ? Entry{.deleted = true} : answer.entries.front());
    reading_ = session_.etcd().watch(keys_.leader(), answer.revision, take_changes);
  });
}

void Seat::take_leader(const Entry& entry) {
  const Time now = session_.now();
  if (leader_ && (entry.deleted || entry.created != leader_->term())) leader_.reset();
  campaign_at_.reset();
  is_refused_ = has_leader_ = false;
  if (entry.deleted) {
    campaign_at_ = now + session_.random_up_to(spread_for(bulletin_.nodes));
    // A leader that crashed in the job's hook will not run it again, and any other node will.
    if (bulletin_.leader == session_.options().node) *campaign_at_ += kBetweenCampaigns;
    if (const auto& yields = session_.options().yields_lead; yields && yields())
      *campaign_at_ += kBetweenCampaigns;
    leader_alive_at_.clear();
    if (bulletin_revision_ == 0 || bulletin_.over) return;
    // The next leader reads the members at two revisions. The last one before the key went shows whether the
    // old leader gave notice. An earlier one shows the nodes that died with it.
    const Revision last = entry.modified - 1;
    const Revision earlier = std::max(bulletin_revision_, session_.earlier_revision());
    if (last > earlier) leader_alive_at_.push_back(last);
    leader_alive_at_.push_back(earlier);
    return;
  }
  // Read for the second time, its ages would be out of date.
  if (entry.modified != bulletin_revision_) {
    try {
      bulletin_ = decode<Bulletin>(entry.value, now);
    } catch (const BadMessage& error) {
      is_refused_ = true;
      return session_.refuse(error.what());
    }
    bulletin_revision_ = entry.modified;
    heard_(bulletin_);
  }
  has_leader_ = true;
  if (entry.lease == lease_ && !leader_)
    leader_.emplace(session_, keys_, entry.created, leader_alive_at_, bulletin_);
}

void Seat::campaign(const model::Ruling* to_go_on_with, Time now) {
  campaign_at_ = now + kBetweenCampaigns;
  Bulletin first{.leader = session_.options().node, .nodes = bulletin_.nodes};
  if (!bulletin_.over) {
    first.inquiring = bulletin_.inquiring || to_go_on_with != nullptr;
    first.held_up_since = bulletin_.held_up_since;
    first.snooze = bulletin_.snooze;
    first.hooked = bulletin_.hooked;
    first.lost = bulletin_.lost;
    first.longest_recovered_wait = bulletin_.longest_recovered_wait;
  }
  if (to_go_on_with != nullptr) {
    first.ruling = abridged(*to_go_on_with);
    first.ruling->leader = first.leader;
  }
  const Entry entry{keys_.leader(), encode(first, first.leader, now), lease_};
  campaigning_ = session_.etcd().put_if_created(entry, [this](const Answer& answer) {
    campaigning_.reset();
    if (!session_.accept(answer, writes_)) rewrite();
  });
}

bool Seat::leave(Presence presence, Time now) {
  follow_session();
  leader_.reset();
  reading_.reset();
  const bool is_surveying = !survey_->stop();
  if (!may_have_keys_) return true;
  // A key that goes without this notice looks like a lease that has expired.
  if (std::exchange(membership_.presence, presence) != presence) rewrite();
  write(now);
  if (writing_ || reporting_ || campaigning_ || hook_claim_.is_busy() || is_surveying || !writes_.is_due(now))
    return false;
  const std::string& node = session_.options().node;
  const std::vector keys{keys_.members() + node, keys_.reports() + node, keys_.timings() + node,
                         keys_.circular(),       keys_.hook(),           keys_.leader()};
  writing_ = session_.etcd().remove(keys, lease_, [this](const Answer& answer) {
    writing_.reset();
    if (session_.accept(answer, writes_)) may_have_keys_ = false;
  });
  return false;
}

}  // namespace ncclwatch::cluster
