#include "daemon/cluster/survey/survey.h"

#include <utility>

#include "lib/base/background.h"

namespace ncclwatch::cluster {
namespace {

using namespace std::chrono_literals;

// For each node of the job. So etcd gets at most two responses a second from a job of any size or speed.
constexpr Duration kPeriodPerNode = 500ms;
constexpr Duration kSpreadPerNode = 250ms;
constexpr Duration kLongestSpread = 1h;
// For a response that is sent at the last moment.
constexpr Duration kGrace = 1s;
constexpr Duration kShortestPeriod = 3s;
constexpr Duration kBetweenTries = 5s;
// A node goes by itself once its own period has grown to so many times the last, and by this much more.
constexpr int kMissedSurveys = 3;
constexpr Duration kLeaderIsLate = 30s;

perf::SummaryPtr summarize(std::uint64_t survey, const std::map<std::string, std::string>& responses,
                           const model::JobInfo& job, Time now) {
  std::vector<perf::Timings> nodes;
  for (const auto& [key, bytes] : responses) {
    try {
      auto response = decode<Response>(bytes, now);
      if (response.survey == survey) nodes.push_back(std::move(response.timings));
    } catch (const BadMessage&) {
      continue;  // The summary says how many ranks it lacks.
    }
  }
  return perf::summarize(nodes, job, now);
}

}  // namespace

void Survey::tick(const model::Job& job, perf::Meter& meter, Time now) {
  if (std::exchange(epoch_, session_.epoch()) != epoch_) listening_.reset();
  if (heard_ == turned_for_ && spread_ &&
      meter.span() >= kMissedSurveys * std::max(period_, 2 * *spread_) + kLeaderIsLate) {
    spread_.reset();
    summary_.reset();
  }
  if (session_.lease() == 0) return;
  if (!listening_ && now >= listen_at_ && meter.span() > 0s) listen(now);

  const std::string& node = session_.options().node;
  if (std::exchange(turned_for_, heard_) != heard_) {
    response_ = {heard_, meter.timings(node)};
    respond_at_ = now + session_.random_up_to(*spread_);
    period_ = meter.span();
    meter.turn();
  }
  if (response_ && now >= respond_at_ && !responding_) {
    const Entry entry{keys_.timings() + node, encode(*response_, node, now), session_.lease()};
    response_.reset();
    responding_ = session_.etcd().put(entry, [this](const Answer& /*answer*/) { responding_.reset(); });
  }
  lead(job, meter, now);
}

// What the key holds already may be of an earlier run, so only changes count.
void Survey::listen(Time now) {
  listen_at_ = now + kBetweenTries;
  listening_ = session_.etcd().read(keys_.circular(), 0, [this](const Answer& answer) {
    listening_.reset();
    if (answer.error.empty())
      listening_ =
          session_.etcd().watch(keys_.circular(), answer.revision, std::bind_front(&Survey::hear, this));
  });
}

void Survey::hear(const Answer& answer) {
  if (!answer.error.empty()) return listening_.reset();
  for (const Entry& entry : answer.entries) {
    if (entry.deleted) continue;
    try {
      auto circular = decode<Circular>(entry.value, session_.now());
      if (circular.summary) {
        summary_ = std::make_shared<const perf::Summary>(std::move(*circular.summary));
      } else {
        heard_ = circular.survey;
        spread_ = std::clamp<Duration>(circular.spread, 0s, kLongestSpread);
      }
    } catch (const BadMessage& error) {
      session_.refuse(error.what());
    }
  }
}

void Survey::lead(const model::Job& job, const perf::Meter& meter, Time now) {
  if (close_at_ && now >= *close_at_) {
    close_at_.reset();
    gathering_.reset();
    result_ = in_background(
        [survey = asked_.survey, responses = std::exchange(responses_, {}), info = job.info,
         until = now - asked_.spread - kGrace] { return summarize(survey, responses, info, until); },
        session_.options().offload);
  }
  if (publishing_ || close_at_) return;
  if (result_.valid()) {
    if (!is_ready(result_)) return;
    const perf::SummaryPtr summary = result_.get();
    if (summary && leads_) publish({asked_.survey, asked_.spread, *summary}, now, nullptr);
  } else if (leads_ && listening_ && now >= ask_at_ && meter.is_due()) {
    const auto nodes = job.info.world_size / std::ssize(job.ranks);
    ask_at_ = now + std::max<Duration>(kShortestPeriod, nodes * kPeriodPerNode);
    ask(std::min<Duration>(nodes * kSpreadPerNode, kLongestSpread), now);
  }
}

void Survey::ask(Duration spread, Time now) {
  asked_ = {session_.random(), spread};
  publish(asked_, now, [this](const Answer& asked) {
    close_at_ = session_.now() + asked_.spread + kGrace;
    gathering_ = session_.etcd().watch(keys_.timings(), asked.revision, [this](const Answer& answer) {
      for (const Entry& entry : answer.entries) {
        if (!entry.deleted) responses_[entry.key] = entry.value;
      }
    });
  });
}

void Survey::publish(const Circular& circular, Time now, const Etcd::Done& then) {
  const Entry entry{keys_.circular(), encode(circular, session_.options().node, now), session_.lease()};
  publishing_ = session_.etcd().put(entry, [this, then](const Answer& answer) {
    publishing_.reset();
    if (answer.error.empty() && then) then(answer);
  });
}

bool Survey::stop() {
  listening_.reset();
  gathering_.reset();
  return !responding_ && !publishing_;
}

}  // namespace ncclwatch::cluster
