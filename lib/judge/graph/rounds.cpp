#include "lib/judge/graph/rounds.h"

#include <boost/unordered/unordered_flat_map.hpp>
#include <limits>
#include <tuple>

namespace ncclwatch::judge {
namespace {

constexpr std::uint32_t kNoRound = std::numeric_limits<std::uint32_t>::max();

// The communicator, the position, and for a transfer its sender and receiver.
using Key = std::tuple<CommId, std::uint64_t, int, int>;
// A transfer's type and peer are in its key.
using Arguments = std::tuple<std::uint64_t, int, OpType, DataType, Reduction>;

// Enough of a round to tell that it is of no interest, as nearly all are.
struct Outline {
  std::uint32_t calls = 0;
  bool is_uniform = true;
};

// Takes the ranks in their order.
class Outliner {
 public:
  Outliner(const JobIndex& index, std::size_t rounds, std::vector<Outline>& outlines)
      : index_(index), outlines_(outlines) {
    outlines_.reserve(rounds);
    firsts_.reserve(rounds);
    if (!index.job().ranks.empty()) numbers_.reserve(index.job().ranks.front().operations.size());
  }

  // Adds the round of each of its operations to `numbers`.
  void add(const Rank& rank, std::vector<std::uint32_t>& numbers) {
    view_ = nullptr;
    for (const Operation& operation : rank.operations) numbers.push_back(add(rank, operation));
    std::ranges::sort(std::span(opened_).subspan(opened_before_.back()), {},
                      [this](std::uint32_t number) -> const Key& { return firsts_[number].first; });
    opened_before_.push_back(opened_.size());
  }

 private:
  std::uint32_t add(const Rank& rank, const Operation& call) {
    if (call.graph_site != 0) return kNoRound;
    const Lane lane = lane_of(call.type);
    if (lane != Lane::collective) return is_transfer(lane) ? add_transfer(rank, call) : kNoRound;
    const Key key{call.comm, call.seq, -1, -1};
    return note(look_up(key), key, {call.count, call.peer, call.type, call.dtype, call.reduction});
  }

  // A large job has millions of transfers, and a table of them would miss the CPU's cache each time.
  // So the earlier rank lists the round, and the later one finds it there.
  std::uint32_t add_transfer(const Rank& rank, const Operation& call) {
    if (view_ == nullptr || view_->id != call.comm) {
      view_ = find_communicator(rank, call.comm);
      members_ = index_.members(call.comm);
    }
    const Member* peer = find_member(members_, call.peer);
    if (view_ == nullptr || peer == nullptr) return kNoRound;
    const Key key = call.type == OpType::Send ? Key{call.comm, call.seq, view_->rank, call.peer}
                                              : Key{call.comm, call.seq, call.peer, view_->rank};
    std::uint32_t number = firsts_.size();
    if (peer->rank > &rank) {
      opened_.push_back(number);
    } else {
      number = peer->rank == &rank ? look_up(key) : find_opened(*peer->rank, key);
    }
    if (number == kNoRound) return kNoRound;
    return note(number, key, {call.count, -1, OpType::Send, call.dtype, Reduction::none});
  }

  std::uint32_t find_opened(const Rank& rank, const Key& key) const {
    const std::size_t place = index_.place_of(rank);
    const std::span own(opened_.data() + opened_before_[place], opened_.data() + opened_before_[place + 1]);
    const auto found = std::ranges::lower_bound(
        own, key, {}, [this](std::uint32_t number) -> const Key& { return firsts_[number].first; });
    return found != own.end() && firsts_[*found].first == key ? *found : kNoRound;
  }

  std::uint32_t look_up(const Key& key) {
    // Ranks mostly make their calls in the same order, which saves the hashing.
    const bool is_next = expected_ < firsts_.size() && firsts_[expected_].first == key;
    const std::uint32_t number =
        is_next ? expected_ : numbers_.try_emplace(key, firsts_.size()).first->second;
    expected_ = number + 1;
    return number;
  }

  std::uint32_t note(std::uint32_t number, const Key& key, const Arguments& arguments) {
    if (number == firsts_.size()) {
      firsts_.emplace_back(key, arguments);
      outlines_.emplace_back();
    }
    Outline& outline = outlines_[number];
    ++outline.calls;
    outline.is_uniform &= firsts_[number].second == arguments;
    return number;
  }

  const JobIndex& index_;
  std::vector<Outline>& outlines_;
  std::vector<std::pair<Key, Arguments>> firsts_;
  boost::unordered_flat_map<Key, std::uint32_t> numbers_;
  std::uint32_t expected_ = 0;
  // The rounds of transfers with later ranks, rank by rank and then by key; and where each rank's begin.
  std::vector<std::uint32_t> opened_;
  std::vector<std::size_t> opened_before_{0};
  // Of the communicator of the last transfer.
  const Communicator* view_ = nullptr;
  Members members_;
};

}  // namespace

// This runs over every operation of every tick.
std::vector<Round> differing_rounds(const JobIndex& index) {
  const Job& job = index.job();
  std::size_t operations = 0;
  for (const Rank& rank : job.ranks) operations += rank.operations.size();
  std::vector<std::uint32_t> numbers;  // The round of each of the job's operations, rank by rank.
  numbers.reserve(operations);
  std::vector<Outline> outlines;
  Outliner outliner(index, operations / 2, outlines);
  for (const Rank& rank : job.ranks) outliner.add(rank, numbers);

  std::vector<Round> rounds;
  std::vector<std::uint32_t> places(outlines.size(), kNoRound);
  for (std::size_t number = 0; number < outlines.size(); ++number) {
    if (outlines[number].is_uniform) continue;
    places[number] = rounds.size();
    rounds.emplace_back().reserve(outlines[number].calls);
  }
  if (rounds.empty()) return rounds;
  auto number = numbers.begin();
  for (const Rank& rank : job.ranks) {
    for (const Operation& operation : rank.operations) {
      if (*number != kNoRound && places[*number] != kNoRound)
        rounds[places[*number]].push_back({&rank, &operation});
      ++number;
    }
  }
  return rounds;
}

}  // namespace ncclwatch::judge
