#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

// Where each rank was, according to PyTorch's timeout lines.
namespace ncclwatch::doctor {

struct Collective {
  std::optional<std::int64_t> seq;  // Old releases print neither this nor the size.
  std::string operation;
  std::optional<std::int64_t> elements;

  auto operator<=>(const Collective&) const = default;
};

struct TimeoutTable {
  std::map<Collective, std::vector<int>> ranks_in;
  std::optional<int> world_size;
  std::vector<int> missing_ranks;
  // Those of the missing ranks that said how far they had got, by the last SeqNum that they issued.
  std::map<std::int64_t, std::vector<int>> stopped_after;
  bool has_subgroups = false;  // Each group counts for itself, and not every rank is a member.
};

class Timeouts {
 public:
  static constexpr std::array<std::string_view, 9> kPhrases{"collective operation timeout: WorkNCCL(",
                                                            "Last enqueued NCCL work: ",
                                                            "rank      : ",
                                                            "nranks ",
                                                            "nRanks ",
                                                            "WORLD_SIZE",
                                                            "world_size",
                                                            "world size",
                                                            "World size"};

  // `before` and `after` are the line on either side of the phrase.
  void take(std::size_t phrase, std::string_view before, std::string_view after);

  // Nothing if no rank timed out. A given world size overrides what the log says.
  std::optional<TimeoutTable> tabulate(std::optional<int> world_size) const;

 private:
  // The global rank of a "[rank5]:" prefix and the rank in the group of "[Rank 1]"; -1 if absent.
  using Sender = std::pair<int, int>;

  void take_timeout(std::string_view before, std::string_view after);
  bool has_false_prefix(const Sender& sender, const Collective& collective) const;
  void fill_rows(TimeoutTable& table) const;

  std::map<Sender, Collective> earliest_;
  std::map<int, std::int64_t> last_enqueued_;
  int stated_world_size_ = 0;
  int highest_rank_ = -1;
};

}  // namespace ncclwatch::doctor
