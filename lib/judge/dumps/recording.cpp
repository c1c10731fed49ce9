#include "lib/judge/dumps/recording.h"

#include "lib/judge/diagnose.h"
#include "lib/judge/rules/findings.h"

namespace ncclwatch::judge {
namespace {

using namespace std::chrono_literals;

// Long enough for each rule to speak, and so short that a mismatch just before the hang still counts.
constexpr Policy kPolicy{.stall_after = 1s};
constexpr Duration kJudgedAfter = 5s;

bool has_recorded_starts(const Job& job) {
  return std::ranges::any_of(job.ranks, [](const Rank& rank) {
    return std::ranges::any_of(rank.operations,
                               [](const Operation& each) { return is_pending(each) && each.started_at; });
  });
}

// Data that gets lost leaves a rank one operation behind its peers. If they have finished two, its GPU went
// on and its record did not, as after a CUDA error.
std::vector<int> find_overtaken(const Job& job) {
  std::map<CommId, std::uint64_t> furthest;
  for (const Rank& rank : job.ranks) {
    for (const Communicator& view : rank.communicators)
      furthest[view.id] = std::max(furthest[view.id], position_in(view, Channel()).completed);
  }
  const auto is_finished_elsewhere = [&furthest](const Operation& each) {
    return is_pending(each) && needs_all_members(each.type) && each.seq <= furthest[each.comm];
  };
  std::vector<int> ranks;
  for (const Rank& rank : job.ranks) {
    if (std::ranges::count_if(rank.operations, is_finished_elsewhere) > 1) ranks.push_back(rank.rank);
  }
  return ranks;
}

bool is_among(const std::vector<int>& ranks, int rank) {
  return std::ranges::binary_search(ranks, rank);
}

// A record shows neither streams nor what a host waits for. So a cycle counts only where no wait has an end.
class Examiner {
 public:
  explicit Examiner(Recording& recording)
      : recording_(recording), job_(recording.job), sees_starts_(has_recorded_starts(job_)) {
    ends_.overtaken = find_overtaken(job_);
  }

  std::optional<Verdict> examine() {
    std::optional<Verdict> verdict = examine_with(Running::oldest);
    if (!verdict || verdict->kind == Kind::mismatch || has_ends() || sees_starts_) return verdict;
    // The oldest may be a receive that was posted early, and hold up nothing.
    const WaitEnds first = std::exchange(ends_, {});
    if (auto second = examine_with(Running::all); has_ends()) return second;
    ends_ = first;
    return verdict;
  }

  const WaitEnds& ends() const { return ends_; }

 private:
  enum class Running { oldest, all };

  bool has_ends() const {
    return !ends_.idle.empty() || !ends_.unstarted.empty() || !ends_.overtaken.empty();
  }

  void presume_starts(Running running) {
    for (Rank& rank : job_.ranks) {
      const auto oldest = std::ranges::find_if(rank.operations, is_pending);
      const bool has_stopped = is_among(ends_.overtaken, rank.rank);
      for (Operation& each : std::span(oldest, rank.operations.end())) {
        if (is_pending(each) && !has_stopped && (running == Running::all || each.launch == oldest->launch))
          each.started_at = each.entered_at;
      }
    }
  }

  std::optional<Verdict> examine_with(Running running) {
    const Time now = recording_.ended_at + kJudgedAfter;
    for (Rank& rank : job_.ranks) rank.observed_at = now;
    if (!sees_starts_) presume_starts(running);
    std::optional<Verdict> verdict =
        diagnose(job_, kPolicy, {}, now, [this](const Inquiry& inquiry) { return apply_rules(inquiry); });
    for (Rank& rank : job_.ranks) {
      rank.observed_at = recording_.ended_at;
      for (Operation& each : rank.operations) forget_start(each);
    }
    if (!verdict) return verdict;
    if (verdict->operation) forget_start(*verdict->operation);
    for (Party& party : verdict->waiting) forget_start(party.operation);
    for (Party& side : verdict->sides) forget_start(side.operation);
    for (CycleStep& step : verdict->cycle) forget_start(step.operation);
    return verdict;
  }

  void forget_start(Operation& operation) const {
    if (!sees_starts_ && is_pending(operation)) operation.started_at.reset();
  }

  Findings apply_rules(const Inquiry& inquiry) {
    Findings findings;
    find_mismatch(inquiry, findings);
    if (!findings.verdicts.empty()) return findings;
    const NodeIds unseen = ends_of(inquiry.graph, NodeKind::unseen);
    ends_.unrecorded = awaited_without_record(inquiry, unseen);
    if (std::optional<Finding> stuck = blame_ends(inquiry)) return {{std::move(*stuck)}};

    find_deadlock(inquiry, findings);
    // Transfers may have been paired wrongly.
    std::erase_if(findings.verdicts, [&unseen](const Finding& verdict) {
      return !unseen.empty() && std::ranges::any_of(verdict.cycle, [](const CycleStep& step) {
        return is_transfer(step.operation.type);
      });
    });
    if (!findings.verdicts.empty()) return findings;
    if (!unseen.empty()) return {{blame_unrecorded(inquiry, unseen)}};
    find_stuck_transport(inquiry, findings);
    for (Finding& verdict : findings.verdicts) leave_open(verdict);
    return findings;
  }

  // One finding for all of them, whatever holds each up.
  std::optional<Finding> blame_ends(const Inquiry& inquiry) {
    Findings findings;
    find_stuck_ranks(inquiry, findings);
    clear_waiting_gpus(inquiry, findings);
    NodeIds ends;
    for (const Finding& verdict : findings.verdicts) {
      if (verdict.culprits().empty()) continue;
      for (const NodeId id : verdict.ends) {
        const Node& end = inquiry.graph[id];
        if (is_among(ends_.overtaken, end.rank->rank)) continue;
        (end.kind == NodeKind::host ? ends_.idle : ends_.unstarted).push_back(end.rank->rank);
        ends.push_back(id);
      }
    }
    for (const NodeId id : foremost_launches(inquiry.graph)) {
      const Node& finish = inquiry.graph[id];
      if (!is_among(ends_.overtaken, finish.rank->rank)) continue;
      ends.push_back(finish.launch->is_running() ? id : finish.edges.front().to);
    }
    if (ends.empty()) return std::nullopt;
    ends_.idle = ascending(std::move(ends_.idle));
    ends_.unstarted = ascending(std::move(ends_.unstarted));

    const Node& first = inquiry.graph[ends.front()];
    const bool is_idle = first.kind == NodeKind::host;
    Finding verdict =
        verdict_on(inquiry, ends, is_idle ? Kind::host_stuck : Kind::device_stuck, {}, first.since);
    verdict.cause = cause::DeviceStuck{first.rank->rank, first.rank->node, first.rank->gpu};
    if (is_idle) verdict.cause = cause::HostStuck{{first.rank->rank, first.rank->node, first.rank->pid}};
    std::vector<int> culprits;
    for (const NodeId id : ends) culprits.push_back(inquiry.graph[id].rank->rank);
    verdict.blame = blame::Ranks{ascending(std::move(culprits))};
    return verdict;
  }

  std::vector<int> awaited_without_record(const Inquiry& inquiry, const NodeIds& unseen) const {
    std::vector<int> ranks;
    for (const NodeId id : unseen) {
      const Operation& operation = *inquiry.graph[id].operation;
      const std::vector<int>& members = recording_.members.at(operation.comm);
      if (is_transfer(operation.type)) ranks.push_back(members.at(operation.peer));
      if (lane_of(operation.type) == Lane::collective)
        ranks.insert(ranks.end(), members.begin(), members.end());
    }
    std::erase_if(ranks, [this](int rank) { return find_rank(job_.ranks, rank) != nullptr; });
    return ascending(std::move(ranks));
  }

  // With no other member's record, a rank that waits cannot be told from one whose own record has stopped.
  bool is_lone_witness(const Operation& operation) const {
    const auto has_record = [this](int rank) { return find_rank(job_.ranks, rank) != nullptr; };
    return lane_of(operation.type) == Lane::collective &&
           std::ranges::count_if(recording_.members.at(operation.comm), has_record) == 1;
  }

  Finding blame_unrecorded(const Inquiry& inquiry, const NodeIds& unseen) const {
    Finding verdict = verdict_on(inquiry, unseen, Kind::unknown, {}, inquiry.graph[unseen.front()].since);
    std::vector<int> silent;
    std::ranges::set_difference(ends_.unrecorded, recording_.unreadable, std::back_inserter(silent));
    if (silent.empty()) silent = ends_.unrecorded;
    // Where half the records are missing, it is likelier that nobody has collected them.
    const bool has_most = 2 * std::ssize(job_.ranks) > job_.info.world_size;
    const bool has_lone_witness =
        std::ranges::any_of(unseen, [&](NodeId id) { return is_lone_witness(*inquiry.graph[id].operation); });
    if (!silent.empty() && has_most && (silent.size() == 1 || !has_lone_witness))
      verdict.blame = blame::Ranks{std::move(silent)};
    return verdict;
  }

  // A GPU, a link or an argument that was not recorded may be the cause.
  void leave_open(Finding& verdict) {
    if (const auto* stuck = std::get_if<cause::NeverFinishes>(&verdict.cause)) ends_.inside = stuck->ranks;
    if (!sees_starts_) verdict.kind = Kind::unknown;
    verdict.cause = cause::Unknown{};
    verdict.blame = blame::NotKnown{};
  }

  const Recording& recording_;
  Job& job_;
  bool sees_starts_;
  WaitEnds ends_;
};

std::vector<int> ranks_without_record(const Recording& recording) {
  std::vector<int> ranks;
  for (int rank = 0; rank < recording.job.info.world_size; ++rank) {
    if (find_rank(recording.job.ranks, rank) == nullptr) ranks.push_back(rank);
  }
  return ranks;
}

// To as many as a daemon's dump lists.
void shorten_history(Rank& rank) {
  std::vector<Operation>& operations = rank.operations;
  const std::size_t finished = std::ranges::find_if(operations, is_pending) - operations.begin();
  if (finished <= kKeptHistory) return;
  const auto kept =
      std::ranges::find(operations, operations[finished - kKeptHistory].launch, &Operation::launch);
  operations = std::vector(kept, operations.end());
}

}  // namespace

Inquest judge_recording(Recording recording) {
  Examiner examiner(recording);
  Inquest inquest;
  Incident& incident = inquest.incident;
  Verdict& verdict = incident.verdict = examiner.examine().value_or(healthy_verdict(recording.ended_at));
  inquest.ends = examiner.ends();
  if (verdict.kind != Kind::none) verdict.severity = severity_of(Standing::proof);
  verdict.proven = verdict.kind == Kind::mismatch;
  verdict.age = recording.ended_at - verdict.since;
  verdict.missing_ranks = ranks_without_record(recording);
  for (Party& party : verdict.waiting)
    std::erase_if(party.ranks, [&](int rank) {
      return verdict.kind != Kind::mismatch && is_among(inquest.ends.overtaken, rank);
    });
  std::erase_if(verdict.waiting, [](const Party& party) { return party.ranks.empty(); });

  incident.severity = verdict.severity;
  incident.opened_at = verdict.since;
  incident.judged_at = incident.captured_at = recording.ended_at;
  incident.job = std::move(recording.job.info);
  incident.ranks = std::move(recording.job.ranks);
  for (Rank& rank : incident.ranks) shorten_history(rank);
  return inquest;
}

}  // namespace ncclwatch::judge
