#include "daemon/diagnose/rounds.h"

#include <boost/unordered/unordered_flat_map.hpp>
#include <limits>
#include <tuple>

namespace ncclwatch::diagnose {
namespace {

constexpr std::uint32_t kNoRound = std::numeric_limits<std::uint32_t>::max();

// The communicator, the position, and for a transfer its sender and receiver.
using Key = std::tuple<CommId, std::uint64_t, int, int>;
// A transfer's type and peer are in its key.
using Arguments = std::tuple<std::uint64_t, int, OpType, DataType, Reduction>;

class Outliner {
 public:
  explicit Outliner(std::vector<Outline>& outlines) : outlines_(outlines) {}

  // Returns the number of the operation's round.
  std::uint32_t add(const Rank& rank, const Operation& call) {
    if (call.graph_site != 0) return kNoRound;
    if (lane_of(call.type) == Lane::collective) {
      return note(call, {call.comm, call.seq, -1, -1},
                  {call.count, call.peer, call.type, call.dtype, call.reduction});
    }
    if (call.type != OpType::Send && call.type != OpType::Recv) return kNoRound;
    const Communicator* view = find_communicator(rank, call.comm);
    if (view == nullptr) return kNoRound;
    const Key key = call.type == OpType::Send ? Key{call.comm, call.seq, view->rank, call.peer}
                                              : Key{call.comm, call.seq, call.peer, view->rank};
    const std::uint32_t number = note(call, key, {call.count, -1, OpType::Send, call.dtype, Reduction::none});
    // Forgetting a finished pair keeps a large job's table within the CPU's cache.
    if (outlines_[number].calls == 2) numbers_.erase(key);
    return number;
  }

  void reserve(std::size_t rounds) {
    outlines_.reserve(rounds);
    firsts_.reserve(rounds);
  }

 private:
  std::uint32_t note(const Operation& call, const Key& key, const Arguments& arguments) {
    // Ranks mostly make their calls in the same order, which saves the look-up.
    const bool is_next = expected_ < firsts_.size() && firsts_[expected_].first == key;
    const std::uint32_t number =
        is_next ? expected_ : numbers_.try_emplace(key, firsts_.size()).first->second;
    expected_ = number + 1;
    if (number == firsts_.size()) {
      firsts_.emplace_back(key, arguments);
      outlines_.emplace_back();
    }
    Outline& outline = outlines_[number];
    ++outline.calls;
    outline.is_uniform &= firsts_[number].second == arguments;
    if (call.started_at && call.completed_at) {
      outline.first_arrival = std::min(outline.first_arrival, *call.started_at);
      outline.last_arrival = std::max(outline.last_arrival, *call.started_at);
    } else {
      outline.is_over = false;
    }
    return number;
  }

  std::vector<Outline>& outlines_;
  std::vector<std::pair<Key, Arguments>> firsts_;
  boost::unordered_flat_map<Key, std::uint32_t> numbers_;
  std::uint32_t expected_ = 0;
};

}  // namespace

// This runs over every operation of every tick.
Rounds::Rounds(const Job& job) : job_(job) {
  std::size_t operations = 0;
  for (const Rank& rank : job.ranks) operations += rank.operations.size();
  numbers_.reserve(operations);
  Outliner outliner(outlines_);
  outliner.reserve(operations / 2);
  for (const Rank& rank : job.ranks) {
    for (const Operation& operation : rank.operations) numbers_.push_back(outliner.add(rank, operation));
  }
}

std::vector<Round> Rounds::select(const std::function<bool(const Outline&)>& is_wanted) const {
  std::vector<Round> rounds;
  std::vector<std::uint32_t> places(outlines_.size(), kNoRound);
  for (std::size_t number = 0; number < outlines_.size(); ++number) {
    if (outlines_[number].calls < 2 || !is_wanted(outlines_[number])) continue;
    places[number] = rounds.size();
    rounds.emplace_back().reserve(outlines_[number].calls);
  }
  if (rounds.empty()) return rounds;
  auto number = numbers_.begin();
  for (const Rank& rank : job_.ranks) {
    for (const Operation& operation : rank.operations) {
      if (*number != kNoRound && places[*number] != kNoRound)
        rounds[places[*number]].push_back({&rank, &operation});
      ++number;
    }
  }
  return rounds;
}

}  // namespace ncclwatch::diagnose
