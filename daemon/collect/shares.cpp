#include "daemon/collect/shares.h"

#include <spdlog/spdlog.h>

#include <bit>
#include <utility>

namespace ncclwatch::collect {
namespace {

using namespace std::chrono_literals;

constexpr Load kMostLoad{.ranks = 1024, .communicators = 1 << 14, .operations = 1 << 18, .counters = 1 << 19};
// Divided among a user's agents. It is the whole ring of each of 8.
constexpr std::size_t kNewOperationsPerPass = 1 << 16;

// The limits above bound the work that is linear in them, and these two whatever is not.
constexpr model::Duration kCpuPerPass = 250ms;
constexpr model::Duration kMostCpuDebt = 2s;

constexpr model::Duration kSuspension = 60s;

// Empty if it is within the limits.
std::string excess_in(const Load& load) {
  const auto more_than = [](std::size_t most, const char* things) {
    return fmt::format("its user's jobs have more than {} {} on this node", most, things);
  };
  if (load.ranks > kMostLoad.ranks) return more_than(kMostLoad.ranks, "ranks");
  if (load.communicators > kMostLoad.communicators)
    return more_than(kMostLoad.communicators, "communicators");
  if (load.operations > kMostLoad.operations) return more_than(kMostLoad.operations, "operations to follow");
  if (load.counters > kMostLoad.counters) return more_than(kMostLoad.counters, "channels and graph sites");
  return "";
}

std::string overspending_of(Share& share, model::Time now) {
  if (share.cpu_debt > kMostCpuDebt) {
    share.cpu_debt = 0s;
    share.overspent_until = now + kSuspension;
  }
  if (now < share.overspent_until) return "its user's jobs take too much of the daemon's CPU time";
  if (share.untouched_bytes.is_used_up(now)) return "its user's agents list memory that they never wrote";
  return "";
}

}  // namespace

Share& Shares::settled(unsigned uid) {
  Share& share = of(uid);
  const auto passes = static_cast<std::int64_t>(pass_ - std::exchange(share.cpu_settled_in_pass, pass_));
  share.cpu_debt -= std::min(share.cpu_debt, passes * kCpuPerPass);
  return share;
}

template <typename Read>
void Shares::read_within_limits(Process& agent, model::Time now, Figures& figures, const Read& read_agent) {
  if (agent.suspension) return;
  Share& share = settled(agent.uid);
  AgentReader& reader = *agent.reader;
  std::string excess = overspending_of(share, now);
  if (excess.empty()) {
    const CpuMeter meter(share.cpu_debt);
    const std::int64_t allocated = reader.memory().allocated_bytes();
    read_agent(reader, AgentClock{now, agent.greeting.clock_lead});
    share.untouched_bytes.spend(std::max<double>(reader.memory().allocated_bytes() - allocated, 0), now);
    const Load load = share.load + reader.load_of(agent.view);
    excess = excess_in(load);
    if (excess.empty()) share.load = load;
  }
  if (excess.empty()) return;

  refuse({agent.uid, agent.pid}, Refusal::over_limit, excess, figures);
  agent.suspension = {now + kSuspension, std::move(excess)};
  agent.view = {};
  reader.start_over();
}

void Shares::read(std::span<Process* const> agents, model::Time now, Figures& figures) {
  ++pass_;
  for (Process* agent : agents) {
    if (agent->suspension && now >= agent->suspension->until) agent->suspension.reset();
    of(agent->uid).agents = 0;
  }
  for (const Process* agent : agents) ++of(agent->uid).agents;

  for (const Process* agent : agents) of(agent->uid).load = {};
  for (Process* agent : agents) {
    const std::size_t most_new = kNewOperationsPerPass / of(agent->uid).agents;
    read_within_limits(*agent, now, figures, [&](AgentReader& reader, const AgentClock& clock) {
      figures.lost_records += reader.read_progress(agent->view, clock, most_new);
    });
  }

  for (const Process* agent : agents) of(agent->uid).load = {};
  for (Process* agent : agents) {
    read_within_limits(*agent, now, figures, [&](AgentReader& reader, const AgentClock& clock) {
      reader.read_issued(agent->view, clock);
    });
    agent->thread_ids.refresh(of(agent->uid).thread_lookups);
  }
}

void Shares::refuse(const Peer& peer, Refusal reason, std::string_view explanation, Figures& figures) {
  ++figures.refused_connections[reason];
  const std::uint64_t count = ++of(peer.uid).refusals[reason];
  if (!std::has_single_bit(count)) return;
  spdlog::warn("refused the agent in process {} of user {}: {} ({} so far): {}", peer.pid, peer.uid,
               model::name_of(reason), count, explanation);
}

}  // namespace ncclwatch::collect
