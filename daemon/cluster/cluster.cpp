#include "daemon/cluster/cluster.h"

#include <algorithm>

#include "daemon/cluster/rounds/runs.h"

namespace ncclwatch::cluster {
namespace {

// Each costs etcd keys and a connection. Further jobs are judged by this node alone.
constexpr std::ptrdiff_t kMaxJobsPerTenant = 32;
// A job that this node has not joined by then is all on this node.
constexpr Duration kTimeToJoin = std::chrono::minutes(1);

}  // namespace

Cluster::Place* Cluster::add_place(const model::Job& job, const std::string& group) {
  const std::string tenant = tenant_of(job.info);
  const auto is_same_tenant = [&tenant](const auto& place) { return place.first.first == tenant; };
  if (places_.contains({tenant, group}) ||
      std::ranges::count_if(places_, is_same_tenant) >= kMaxJobsPerTenant)
    return nullptr;
  return &(places_[{tenant, group}] = {std::make_unique<Member>(session_, tenant, group), job.info.key});
}

// A node has one seat in a group, so the second of two twins goes straight to its communicator's.
Cluster::Place* Cluster::place_beside(Place& first, const model::Job& twin, const model::Job& job) {
  const model::Communicator* world = world_of(job);
  const model::Communicator* twins_world = intended_world_of(twin);
  if (world == nullptr || (twins_world != nullptr && twins_world->id == world->id)) return nullptr;
  Place* place = add_place(job, group_of(*world));
  if (place == nullptr) return nullptr;
  place->is_second = true;
  first.member->report_twin();
  return place;
}

Cluster::Place* Cluster::place_for(const Sight& sight, const std::string& launcher_key) {
  const model::Job& job = sight.job;
  if (std::ssize(job.ranks) >= job.info.world_size) return nullptr;
  for (auto& [name, place] : places_) {
    if (!place.is_second || place.is_leaving || place.job_key != job.info.key) continue;
    if (!place.has_ended || has_ended(job)) return &place;
  }
  const auto found = places_.find({tenant_of(job.info), launcher_key});
  if (found == places_.end()) return add_place(job, launcher_key);
  Place& place = found->second;
  for (const model::Job& other : sight.snapshot.jobs) {
    if (other.info.key == place.job_key && other.info.key != job.info.key && !place.is_leaving &&
        !has_ended(other))
      return place_beside(place, other, job);
  }
  // The next run under the same launcher starts afresh, once the last has left.
  if (place.has_ended && !has_ended(job)) place.is_leaving = true;
  if (place.has_left) {
    const Member* earlier = place.has_ended ? place.member.get() : nullptr;
    place = {std::make_unique<Member>(session_, tenant_of(job.info), launcher_key, earlier), job.info.key};
  }
  return place.job_key == job.info.key || place.is_leaving ? &place : nullptr;
}

Guidance Cluster::observe(const Sight& sight, const std::string& launcher_key) {
  Place* place = place_for(sight, launcher_key);
  if (place == nullptr) return {};
  const Time now = sight.snapshot.taken_at;
  place->is_observed = true;
  if (place->is_leaving) return {.is_job_wide = !session_.is_cut_off(now) && !place->member->is_failing(now)};
  place->has_ended = has_ended(sight.job);
  place->is_over = place->member->is_over(now);
  if (const auto untold = untold_.extract(sight.job.info.key)) place->member->snooze(untold.mapped().until);
  return place->member->observe(sight);
}

void Cluster::end_tick(Time now) {
  session_.tick(now);
  claims_.tick(now);
  std::erase_if(untold_, [now](const auto& entry) { return now - entry.second.asked_at > kTimeToJoin; });
  model::ClusterHealth& health = session_.health();
  health.leaders.clear();
  for (auto next = places_.begin(); next != places_.end();) {
    const auto entry = next++;
    Place& place = entry->second;
    const bool is_observed = std::exchange(place.is_observed, false);
    if (!is_observed) place.is_leaving = true;
    if (place.is_leaving) {
      place.has_left = place.member->leave(Presence::leaving, now);
      if (place.has_left && !is_observed) places_.erase(entry);
    } else if (std::string leader = place.member->leader(); !leader.empty()) {
      health.leaders[place.job_key] = std::move(leader);
    }
  }
  health.connected = session_.lease() != 0 && !session_.is_cut_off(now) &&
                     std::ranges::none_of(
                         places_, [now](const auto& entry) { return entry.second.member->is_failing(now); });
  health.problem = health.connected ? "" : session_.last_problem();
}

const Cluster::Place* Cluster::find(const std::string& job_key) const {
  for (const auto& [name, place] : places_) {
    if (place.job_key == job_key && !place.is_leaving) return &place;
  }
  return nullptr;
}

std::optional<Time> Cluster::held_up_since(const std::string& job_key) const {
  const Place* place = find(job_key);
  return place != nullptr ? place->member->held_up_since() : std::nullopt;
}

std::optional<Time> Cluster::confirmed_at(const std::string& job_key) const {
  const Place* place = find(job_key);
  return place != nullptr ? place->member->confirmed_at() : std::nullopt;
}

bool Cluster::is_rejoining(const std::string& job_key) const {
  const Place* place = find(job_key);
  return place != nullptr && place->member->is_rejoining(session_.now());
}

bool Cluster::awaits_bulletin(const std::string& job_key) const {
  return is_rejoining(job_key) && !find(job_key)->member->has_heard_leader();
}

bool Cluster::still_needs(const std::string& job_key) const {
  const Place* place = find(job_key);
  return place != nullptr && place->has_ended && !place->is_over;
}

bool Cluster::has_twin(const std::string& job_key) const {
  const Place* place = find(job_key);
  return place != nullptr && place->member->has_twin();
}

bool Cluster::claim_hook(const std::string& job_key) {
  const Place* place = find(job_key);
  return place == nullptr || place->member->claim_hook();
}

void Cluster::note_hook(const model::Ruling& ruling) {
  if (const Place* place = find(ruling.job.key)) place->member->note_hook(ruling.id);
}

bool Cluster::has_hook_run(const model::Ruling& ruling) const {
  const Place* place = find(ruling.job.key);
  return place != nullptr && place->member->has_hook_run(ruling.id);
}

void Cluster::snooze(const std::string& job_key, std::optional<Duration> length) {
  const Time now = session_.now();
  const std::optional<Time> until = length ? std::optional(now + *length) : std::nullopt;
  if (const Place* place = find(job_key)) return place->member->snooze(until);
  untold_[job_key] = {until, now};
}

std::vector<Cluster::HeardSnooze> Cluster::take_snoozes() {
  std::vector<HeardSnooze> heard;
  for (auto& [name, place] : places_) {
    const std::optional<Snooze> snooze = place.member->take_snooze();
    if (!snooze) continue;
    const Time now = session_.now();
    heard.push_back(
        {place.job_key, snooze->until > now ? std::optional(*snooze->until - now) : std::nullopt});
  }
  return heard;
}

std::shared_ptr<const Gathering> Cluster::gather(const std::string& job_key) {
  const Place* place = find(job_key);
  return place != nullptr && !session_.is_cut_off(session_.now()) ? place->member->gather() : nullptr;
}

Survey* Cluster::survey(const std::string& job_key) {
  const Place* place = find(job_key);
  return place != nullptr ? place->member->survey() : nullptr;
}

bool Cluster::stop(Time now) {
  std::erase_if(places_, [now](const auto& entry) {
    const Place& place = entry.second;
    return place.member->leave(place.is_leaving ? Presence::leaving : Presence::stopping, now);
  });
  return places_.empty();
}

}  // namespace ncclwatch::cluster
