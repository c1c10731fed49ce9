// NCCL pairs a communicator's collectives in the order in which they run, whichever graph they come from. So
// a replay's position is counted back from the communicator's total. The listed order is only nearly the true
// one, and can have gaps, so a difference counts only if no other order undoes it and the counters bear it
// out.
#include "lib/judge/graph/replay_rounds.h"

#include <unordered_map>

#include "lib/judge/graph/signature.h"

namespace ncclwatch::judge {
namespace {

// Further than the listed order strays from the true one.
constexpr std::uint64_t kReach = 8;

// One member's collectives.
struct Sequence {
  const Member* member = nullptr;
  std::vector<const Operation*> finished;
  std::uint64_t last = 0;  // The position of the last of them, from 1.
  std::vector<const Operation*> running;

  std::uint64_t first() const { return last + 1 - finished.size(); }
  // The one that is running comes next, if there is only one.
  const Operation* at(std::uint64_t position) const {
    if (position == last + 1 && running.size() == 1) return running.front();
    return position >= first() && position <= last ? finished[position - first()] : nullptr;
  }
};

// Nothing if its counters miss replays, or while its list lags behind them.
std::optional<Sequence> sequence_of(const Member& member) {
  if (is_blind_to_replays(*member.rank)) return std::nullopt;
  Sequence sequence{.member = &member};
  std::unordered_map<std::uint32_t, std::uint64_t> newest;  // By graph site.
  for (const Operation& operation : member.rank->operations) {
    if (!is_known(operation.type)) return std::nullopt;  // It may have a place in the sequence.
    if (operation.comm != member.view->id || lane_of(operation.type) != Lane::collective) continue;
    if (!operation.completed_at) {
      if (operation.started_at) sequence.running.push_back(&operation);
      continue;
    }
    const auto [entry, is_new] = newest.try_emplace(operation.graph_site);
    if (!is_new && operation.seq != entry->second + 1) sequence.finished.clear();
    entry->second = operation.seq;
    sequence.finished.push_back(&operation);
  }
  for (const auto& [site, seq] : newest) {
    if (position_in(*member.view, {.graph_site = site}).completed != seq) return std::nullopt;
  }
  sequence.last = total_in(*member.view, {}).completed;
  return sequence.last >= sequence.finished.size() ? std::optional(std::move(sequence)) : std::nullopt;
}

// A user-defined reduction is a local handle, which says nothing about other ranks.
Signature compared(const Operation& operation) {
  return signature_of(operation, operation.reduction != Reduction::custom);
}

bool has_same_number(const Operation& one, const Operation& other) {
  return one.graph_site == other.graph_site && one.seq == other.seq;
}

// An eager call that runs, with none before it on another stream.
bool is_next_call(const Sequence& sequence, const Operation& call) {
  return call.graph_site == 0 &&
         position_in(*sequence.member->view, channel_of(call)).completed + 1 == call.seq;
}

bool has_replayed_less(const Sequence& sequence, const Operation& replay) {
  return replay.graph_site != 0 &&
         position_in(*sequence.member->view, channel_of(replay)).issued < replay.seq;
}

// From there on the two have never again finished the same operations, in any order.
std::optional<std::uint64_t> parting_of(const Sequence& one, const Sequence& other) {
  const std::uint64_t low = std::max(one.first(), other.first());
  const std::uint64_t high = std::min(one.last, other.last);
  std::map<Signature, int> surplus;
  std::uint64_t parting = low;
  for (std::uint64_t position = low; position <= high; ++position) {
    const Signature own = compared(*one.at(position));
    const Signature theirs = compared(*other.at(position));
    if (own != theirs && ++surplus[own] == 0) surplus.erase(own);
    if (own != theirs && --surplus[theirs] == 0) surplus.erase(theirs);
    if (surplus.empty()) parting = position + 1;
  }
  // At either end of what both list, the missing counterpart may lie just outside.
  const bool is_inside = (parting > low || low == 1) && (one.last == other.last || parting + kReach <= high);
  return parting <= high && is_inside ? std::optional(parting) : std::nullopt;
}

std::optional<std::uint64_t> first_difference(const Sequence& one, const Sequence& other) {
  const std::uint64_t position = parting_of(one, other).value_or(std::max(one.last, other.last) + 1);
  const Operation* own = one.at(position);
  const Operation* theirs = other.at(position);
  if (own == nullptr || theirs == nullptr || compared(*own) == compared(*theirs)) return std::nullopt;
  // Two graphs can start in either order, and NCCL sorts the operations of a group.
  const bool is_borne_out =
      has_same_number(*own, *theirs) || (is_next_call(one, *own) && is_next_call(other, *theirs)) ||
      (own->completed_at && (has_replayed_less(other, *own) || has_replayed_less(one, *theirs)));
  return is_borne_out ? std::optional(position) : std::nullopt;
}

Round first_differing_round(Members members) {
  std::vector<Sequence> sequences;
  for (const Member& member : members) {
    if (auto sequence = sequence_of(member)) sequences.push_back(std::move(*sequence));
  }
  std::optional<std::uint64_t> first;
  for (std::size_t index = 1; index < sequences.size(); ++index) {
    const auto position = first_difference(sequences.front(), sequences[index]);
    if (position && (!first || position < first)) first = position;
  }
  Round round;
  for (const Sequence& sequence : sequences) {
    if (const Operation* operation = first ? sequence.at(*first) : nullptr)
      round.push_back({sequence.member->rank, operation});
  }
  return round;
}

}  // namespace

std::vector<Round> differing_replays(const JobIndex& index) {
  std::vector<Round> rounds;
  for (const CommId comm : index.replayed()) {
    if (Round round = first_differing_round(index.members(comm)); !round.empty())
      rounds.push_back(std::move(round));
  }
  return rounds;
}

}  // namespace ncclwatch::judge
