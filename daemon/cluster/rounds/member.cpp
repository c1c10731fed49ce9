#include "daemon/cluster/rounds/member.h"

#include <fmt/core.h>

#include <algorithm>

#include "daemon/cluster/rounds/abridge.h"
#include "daemon/cluster/rounds/runs.h"
#include "lib/judge/activity.h"

namespace ncclwatch::cluster {
namespace {

using namespace model;
using namespace std::chrono_literals;

// On top of an election and the longest gap between rounds, before a node in trouble judges alone.
constexpr Duration kLeaderTimeout = 15s;
// For ranks that have exited here, and that others may be waiting for.
constexpr Duration kMaxApartAfterEnd = 10min;
// More than a bulletin takes to arrive.
constexpr Duration kSnoozeError = 10s;
// Two, because the first may have begun before the leader listed the node.
constexpr int kRoundsOfTrial = 2;
// Between a node's digests: at least the first, and the second for each node of the job. So etcd gets at most
// four a second from a job of any size or speed.
constexpr Duration kMinDigestPeriod = 5s;
constexpr Duration kDigestPeriodPerNode = 250ms;
// Each makes all nodes report, so a user who asks in a loop must wait.
constexpr Duration kBetweenGatherings = 2s;
constexpr const char* kByCommunicator = "communicator-";

}  // namespace

std::string group_of(const Communicator& world) {
  return kByCommunicator + to_string(world.id);
}

Member::Member(Session& session, std::string tenant, const std::string& group, const Member* earlier)
    : session_(session), tenant_(std::move(tenant)) {
  if (earlier != nullptr) {
    const RulingPtr& last = earlier->ruling_;
    earlier_page_ = is_open(last) && last->severity == Severity::critical ? last->id : earlier->earlier_page_;
  }
  take_seat(group);
}

Keys Member::keys() const {
  return {fmt::format("{}/jobs/{}/{}/", session_.options().prefix, tenant_, group_)};
}

void Member::take_seat(const std::string& group) {
  group_ = group;
  seat_.emplace(session_, keys(), std::bind_front(&Member::hear, this));
}

Guidance Member::observe(const Sight& sight) {
  const Time now = sight.snapshot.taken_at;
  trigger_.update(sight.job, sight.policy, sight.verdict, now);
  calls_.follow(sight.job, now);
  own_incident_ = sight.ruling != nullptr ? sight.ruling->id : "";
  // Every node is in this run now.
  if (!earlier_page_.empty() && world_of(sight.job) != nullptr) earlier_page_.clear();
  // An incident from before the daemon restarted goes along, as one that it opened by itself would.
  if (seat_->membership().ranks.empty() && sight.ruling != nullptr && !is_apart()) stand_apart(now);
  if (!regroup(sight)) {
    keep_membership(sight.job);
    send_digests(sight);
    call_if_needed(sight);
    keep_gathering(now);
    if (answer_at_ && now >= *answer_at_) answer(sight);
    const RulingPtr told = told_ruling();
    const Ruling* leaders = is_open(told) ? told.get() : nullptr;
    seat_->tick(sight, is_apart() ? sight.ruling : leaders);
  }
  decide_on_following(sight);
  return is_apart() ? Guidance() : Guidance{true, told_ruling()};
}

// Nodes first meet by what their launcher says, which is all that is known of a rank before it calls NCCL.
// Where that misleads, the job's communicator tells them apart or brings them together.
bool Member::regroup(const Sight& sight) {
  if (next_group_.empty() && (seat_->bulletin().incomplete || has_twin_) &&
      !group_.starts_with(kByCommunicator)) {
    if (const Communicator* world = world_of(sight.job)) next_group_ = group_of(*world);
  }
  if (next_group_.empty()) return false;
  if (!seat_->leave(Presence::leaving, sight.snapshot.taken_at)) return true;
  take_seat(std::exchange(next_group_, ""));
  answer_at_.reset();
  rounds_on_trial_ = 0;
  ruling_.reset();
  // Its incident goes along, as one that it opened by itself would.
  stand_apart(sight.snapshot.taken_at);
  return false;
}

void Member::hear(const Bulletin& bulletin) {
  const Time now = session_.now();
  unheard_since_.reset();
  has_called_ = false;
  confirmation_.follow(bulletin, now);
  if (bulletin.mismatch_judged_at) mismatch_judged_at_ = bulletin.mismatch_judged_at;
  note_standing(bulletin);
  if (bulletin.ambiguous) stand_apart(now);
  if (bulletin.round != bulletin.judged && std::exchange(asked_, bulletin.round) != bulletin.round) {
    answer_at_ = now + session_.random_up_to(spread_for(bulletin.nodes));
    answered_at_.reset();
  } else if (bulletin.round == bulletin.judged) {
    end_round(bulletin);
  }

  if (bulletin.held_up_since.has_value() != held_up_since_.has_value()) measuring_since_ = now;
  held_up_since_ = bulletin.held_up_since;
  // How an incident ended is kept, since the next bulletin may come before the next tick.
  const bool has_taken_part = asked_ != 0 || ruling_;
  if (bulletin.ruling && bulletin.ruling->id != earlier_page_ &&
      (has_taken_part || !bulletin.ruling->resolved_at)) {
    Ruling told = *bulletin.ruling;
    // A new leader's first bulletin may have a ruling that it made alone.
    if (!told.job_wide) told.job_wide.emplace();
    ruling_ = std::make_shared<const Ruling>(std::move(told));
  } else if (is_open(ruling_)) {
    ruling_.reset();
  }

  if (bulletin.snooze && rounds_on_trial_ == 0) hear_snooze(*bulletin.snooze, now);
}

void Member::end_round(const Bulletin& bulletin) {
  // Its report may have been lost, or have come too late.
  const bool was_missed =
      bulletin.ruling &&
      std::ranges::count(bulletin.ruling->absent, session_.options().node, &AbsentNode::node) > 0;
  // The first round after a time apart may have begun before the leader listed this node.
  const bool was_weighed = answered_at_ && bulletin.judged == asked_ && !was_missed &&
                           (!is_apart() || std::exchange(has_answered_apart_, true));
  if (was_weighed) {
    trigger_.reported(*answered_at_);
    confirmation_.weigh(bulletin, *answered_at_);
  }
  if (state_ == State::offering) state_ = was_weighed ? State::weighed : State::apart;
  answer_at_.reset();
  answered_at_.reset();
}

// A node that comes to a job in trouble may be running its twin, which only the leader can tell.
void Member::note_standing(const Bulletin& bulletin) {
  Membership& membership = seat_->membership();
  has_twin_ = has_twin_ || bulletin.ambiguous;
  if (bulletin.ambiguous && std::exchange(membership.has_twin, false)) seat_->rewrite();

  const bool is_first = !std::exchange(has_heard_, true);
  const bool has_news = bulletin.ruling || (bulletin.snooze && bulletin.snooze->until);
  const bool is_known = bulletin.ruling && bulletin.ruling->id == own_incident_;
  if (is_known || (!has_news && !bulletin.inquiring)) {
    rounds_on_trial_ = 0;
  } else if (is_first && bulletin.leader != session_.options().node) {
    rounds_on_trial_ = kRoundsOfTrial;
    if (!has_news) return;
    ++membership.news;
    seat_->rewrite();
  } else if (rounds_on_trial_ > 0 && answered_at_ && bulletin.round == asked_ && bulletin.judged == asked_) {
    --rounds_on_trial_;
  }
}

void Member::report_twin() {
  if (group_.starts_with(kByCommunicator)) return;
  seat_->membership().has_twin = true;
  seat_->rewrite();
}

void Member::hear_snooze(const Snooze& told, Time now) {
  std::optional<Snooze>& own = seat_->membership().snooze;
  if (own && own->id == told.id) {
    own.reset();
    seat_->rewrite();
  }
  // The first bulletin that a node reads may be hours old, and gives the time that was left then.
  const bool ends_sooner = known_snooze_.until > std::max(told.until.value_or(now), now) + kSnoozeError;
  if (!own && (told.id != known_snooze_.id || ends_sooner)) heard_snooze_ = known_snooze_ = told;
}

bool Member::claim_hook() {
  // Twins that are not yet told apart would share one claim, and each needs its hook.
  return (has_twin_ && !group_.starts_with(kByCommunicator)) || seat_->claim_hook();
}

void Member::note_hook(const std::string& incident_id) {
  if (std::exchange(seat_->membership().hooked, incident_id) != incident_id) seat_->rewrite();
}

void Member::snooze(std::optional<Time> until) {
  known_snooze_ = {session_.random(), until};
  seat_->membership().snooze = known_snooze_;
  seat_->rewrite();
}

void Member::keep_membership(const Job& job) {
  Membership& membership = seat_->membership();
  if (membership.ended == has_ended(job) && membership.addresses == session_.addresses() &&
      std::ranges::equal(membership.ranks, job.ranks, {}, {}, &Rank::rank))
    return;
  membership.ended = has_ended(job);
  membership.addresses = session_.addresses();
  membership.ranks.clear();
  for (const Rank& rank : job.ranks) membership.ranks.push_back(rank.rank);
  seat_->rewrite();
}

void Member::send_digests(const Sight& sight) {
  const Time now = sight.snapshot.taken_at;
  const Job& job = sight.job;
  const auto nodes = job.info.world_size / std::ssize(job.ranks);
  const Duration period = std::max<Duration>(kMinDigestPeriod, nodes * kDigestPeriodPerNode);
  if (!digests_at_) digests_at_ = now + session_.random_up_to(period);
  if (now < *digests_at_ && !has_ended(job)) return;
  digests_at_ = now + period;
  if (!calls_.has_grown()) return;
  seat_->membership().digests = calls_.make_digests(job);
  seat_->rewrite();
}

void Member::call_if_needed(const Sight& sight) {
  const Time now = sight.snapshot.taken_at;
  const Bulletin& bulletin = seat_->bulletin();
  const bool has_news = std::exchange(told_news_, trigger_.news()) != told_news_;
  const bool has_offer = state_ == State::apart && must_reconcile(sight);
  const bool has_recovered = told_trouble_ && !trigger_.is_present() && is_open(ruling_);
  const bool begins_inquiry = trigger_.is_present() && !bulletin.inquiring;

  // Many nodes would make these calls at once, and the round that answers the first spares the others.
  if ((has_offer || has_recovered || begins_inquiry) && !has_called_ && !answer_at_ && !answered_at_) {
    if (!call_at_) call_at_ = now + session_.random_up_to(spread_for(bulletin.nodes));
  } else {
    call_at_.reset();
  }
  if (!has_news && !(call_at_ && now >= *call_at_)) return;
  has_called_ = true;
  Membership& membership = seat_->membership();
  ++(has_news || has_offer || has_recovered ? membership.news : membership.waits);
  seat_->rewrite();
}

std::shared_ptr<const Gathering> Member::gather() {
  if (std::shared_ptr<const Gathering> running = gathering_.lock()) return running;
  const auto fresh =
      std::make_shared<Gathering>(session_, keys(), std::max(session_.now(), next_gathering_at_));
  gathering_ = fresh;
  return fresh;
}

// The round is like any other, so the leader needs to know nothing of why it was called for.
void Member::keep_gathering(Time now) {
  const std::shared_ptr<Gathering> gathering = gathering_.lock();
  if (!gathering || !gathering->tick(now)) return;
  next_gathering_at_ = now + kBetweenGatherings;
  ++seat_->membership().news;
  seat_->rewrite();
}

void Member::answer(const Sight& sight) {
  const Time now = sight.snapshot.taken_at;
  const Job& job = sight.job;
  answer_at_.reset();
  answered_at_ = now;
  told_trouble_ = trigger_.is_present();

  const auto is_here = [&job](int rank) { return find_rank(job.ranks, rank) != nullptr; };
  const bool in_full =
      is_small(job.info) || trigger_.mismatch() || std::ranges::any_of(seat_->bulletin().focus, is_here);
  const bool has_had_time = held_up_since_ && now - *measuring_since_ >= kMaxMeasuringTime;
  Report report{.round = asked_,
                .troubled = told_trouble_,
                .measuring = !has_had_time && std::ranges::any_of(job.ranks, lacks_rates),
                .job = abridged(job, in_full),
                .history = {.healthy_at = sight.history.healthy_at},
                .mismatch = trigger_.mismatch(),
                .mismatch_judged_at = mismatch_judged_at_};
  for (const LastSigns& reading : sight.history.signs) {
    // By itself, a node takes its stopped ranks for a suspended job, and excuses them. The leader sees more.
    const Rank* rank = find_rank(job.ranks, reading.rank);
    if (rank != nullptr && !judge::is_stopped(*rank)) report.history.signs.push_back(reading);
  }
  if (const std::optional<Dispute>& dispute = seat_->bulletin().dispute)
    calls_.answer(job, *dispute, now, report);
  if (state_ == State::apart) state_ = State::offering;
  if (is_apart() && sight.ruling != nullptr) report.offer = abridged(*sight.ruling);
  offered_ = report.offer ? report.offer->severity : Severity::info;
  seat_->send(report, now);
}

// After a time apart, either side's incident may be out of date until a round has weighed both.
bool Member::must_reconcile(const Sight& sight) const {
  const Ruling* own = sight.ruling;
  const Ruling* leaders = is_open(ruling_) ? ruling_.get() : nullptr;
  // An unchanged copy has nothing to add. A leader that has crashed and is back holds no round for a lease.
  const bool is_copy = own != nullptr && leaders != nullptr && own->id == leaders->id &&
                       !own->leader.empty() && own->severity <= leaders->severity;
  return is_apart() && !is_copy && (own != nullptr || leaders != nullptr);
}

void Member::stand_apart(Time now) {
  if (!is_apart()) apart_since_ = now;
  state_ = State::apart;
  has_answered_apart_ = false;
  answered_at_.reset();
}

void Member::decide_on_following(const Sight& sight) {
  const Time now = sight.snapshot.taken_at;
  unheard_since_ = trigger_.is_present() ? std::optional(unheard_since_.value_or(now)) : std::nullopt;
  const Duration timeout =
      kLeaderTimeout + session_.options().lease + page_after_for(sight.policy, sight.job.info.page_after) / 4;
  const bool is_unheard = unheard_since_ && now - *unheard_since_ > timeout;
  const bool is_led = seat_->understands_leader() && !seat_->bulletin().ambiguous && !is_unheard;

  // It may have paged while the round went on, and following the leader would end that page.
  if (state_ == State::weighed && sight.ruling != nullptr && sight.ruling->severity > offered_)
    state_ = State::apart;

  // A new leader may go on from an old dump, in which this page is still a warning.
  const bool is_leader_behind = sight.ruling != nullptr && is_open(ruling_) &&
                                ruling_->id == sight.ruling->id && ruling_->severity < sight.ruling->severity;
  if (is_leader_behind && (state_ == State::following || state_ == State::weighed)) stand_apart(now);

  const bool is_leaderless = session_.is_cut_off(now) || is_failing(now) || !is_led;
  leaderless_since_ = is_leaderless ? std::optional(leaderless_since_.value_or(now)) : std::nullopt;
  if (is_leaderless) {
    stand_apart(now);
    held_up_since_.reset();
  } else if (seat_->has_leader() && (state_ == State::weighed || !must_reconcile(sight))) {
    state_ = State::following;
    has_answered_apart_ = false;
  }
}

bool Member::is_rejoining(Time now) const {
  return is_apart() && now - leaderless_since_.value_or(now) < session_.options().lease;
}

bool Member::is_over(Time now) const {
  return seat_->membership().ended &&
         (seat_->bulletin().over || (is_apart() && now - apart_since_ > kMaxApartAfterEnd));
}

}  // namespace ncclwatch::cluster
