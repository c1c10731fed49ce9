#include "daemon/diagnose/rounds.h"

#include <boost/unordered/unordered_flat_map.hpp>
#include <numeric>
#include <tuple>

namespace ncclwatch::diagnose {

// This runs over every operation of every tick, hence the counting sort into one array.
Rounds::Rounds(const Job& job) {
  // The communicator, the position, and for a transfer its sender and receiver.
  using Key = std::tuple<CommId, std::uint64_t, int, int>;
  boost::unordered_flat_map<Key, std::size_t> numbers;
  std::vector<std::pair<std::size_t, Call>> numbered;
  numbered.reserve(
      std::accumulate(job.ranks.begin(), job.ranks.end(), std::size_t{0},
                      [](std::size_t sum, const Rank& rank) { return sum + rank.operations.size(); }));
  std::vector<std::size_t> sizes;
  std::vector<Key> keys;
  std::size_t expected = 0;

  for (const Rank& rank : job.ranks) {
    for (const Operation& operation : rank.operations) {
      const Lane lane = lane_of(operation.type);
      if (operation.graph_site != 0 || lane == Lane::host_call || lane == Lane::one_sided) continue;
      Key key{operation.comm, operation.seq, -1, -1};
      if (lane != Lane::collective) {
        const Communicator* view = find_communicator(rank, operation.comm);
        if (view == nullptr) continue;
        key = lane == Lane::send ? Key{operation.comm, operation.seq, view->rank, operation.peer}
                                 : Key{operation.comm, operation.seq, operation.peer, view->rank};
      }
      // Ranks mostly make their calls in the same order, which saves the look-up.
      const bool is_next = expected < keys.size() && keys[expected] == key;
      const std::size_t number = is_next ? expected : numbers.try_emplace(key, keys.size()).first->second;
      if (number == keys.size()) {
        keys.push_back(key);
        sizes.push_back(0);
      }
      ++sizes[number];
      numbered.emplace_back(number, Call{&rank, &operation});
      expected = number + 1;
    }
  }

  calls_.resize(numbered.size());
  std::vector<std::size_t> next(sizes.size());
  std::exclusive_scan(sizes.begin(), sizes.end(), next.begin(), std::size_t{0});
  for (std::size_t number = 0; number < sizes.size(); ++number) {
    if (sizes[number] > 1) rounds_.emplace_back(&calls_[next[number]], sizes[number]);
  }
  for (const auto& [number, call] : numbered) calls_[next[number]++] = call;
}

}  // namespace ncclwatch::diagnose
