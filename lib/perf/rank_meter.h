#pragma once

#include <array>
#include <map>
#include <span>

#include "lib/model/snapshot.h"
#include "lib/perf/samples.h"

namespace ncclwatch::perf {

// Adds up one rank's finished launches, over this period and the one before.
class RankMeter {
 public:
  // Call it for each snapshot.
  void follow(const model::Rank& rank);
  // Begins a period, and forgets the one before last.
  void turn();

  // Of this period, up to its last launch's end.
  Duration span() const { return periods_[kNow].span; }
  std::optional<Time> ended_at() const { return ended_at_; }
  // How long its slowest call takes to come round.
  Duration rhythm() const;

  // What a node's Timings are made from.
  struct Sheet {
    std::vector<RankTimes> ranks;
    std::map<Call, Series> series;
    std::map<model::CommId, Group> groups;
    std::map<model::SiteId, Line> lines;
  };
  void write(int rank, Sheet& sheet) const;

 private:
  static constexpr std::size_t kNow = 1;

  // The two longest of some lengths.
  struct Longest {
    Duration first{};
    Duration second{};

    void add(Duration length);
    Longest with(const Longest& other) const;
    Duration excess() const { return first - second; }
  };

  // The longest of some lengths, and how many were about as long.
  struct Recurring {
    Duration length{};
    std::uint64_t times = 0;

    void add(const Recurring& other);
  };

  struct Tally {
    std::uint64_t launches = 0;
    std::uint64_t rounds = 0;  // The same, but those of one replay count once.
    std::uint64_t bytes = 0;
    Duration time{};
    Longest longest;
    Recurring longest_interval;
    model::SiteId after = 0;
    Duration lead{};  // Of `after`, in a majority vote.
    Sampler polled;
    Sampler timed;

    void vote(model::SiteId site, Duration weight);
  };

  struct Account {
    Group group;
    Line line;
    std::uint64_t size = 0;  // Of its first launch.
    bool has_one_size = true;
    std::optional<Time> ended_at;
    std::array<Duration, 2> intervals{};  // The last two.
    std::uint64_t replay = 0;
    std::array<Tally, 2> tallies;

    std::uint64_t rounds() const { return tallies[0].rounds + tallies[1].rounds; }
  };

  struct Period {
    Duration span{};
    Duration in_nccl{};
    Duration in_replays{};
    Duration queued{};
    Longest gaps;
    Duration in_cuda_waits{};
    // A snapshot lists only so many, and the rest are taken to be like those.
    std::uint64_t listed = 0;
    std::uint64_t completed = 0;
  };

  using Launch = std::span<const model::Operation>;

  void add(const model::Rank& rank, Launch launch);
  Account* account_for(const model::Rank& rank, const Call& call, std::uint64_t bytes);
  void count_totals(const model::Rank& rank);
  // Those that mark a step: they move much, and always the same.
  std::vector<const Account*> pacemakers() const;

  std::map<Call, Account> accounts_;
  std::array<Period, 2> periods_;
  std::uint64_t newest_launch_ = 0;        // That has finished.
  std::vector<std::uint64_t> unfinished_;  // Launches up to that one, ascending.
  std::optional<Time> ended_at_;
  std::optional<Time> busy_until_;  // The same, without replays.
  model::SiteId last_site_ = 0;
  std::optional<std::uint64_t> completed_;
  double in_cuda_waits_ = 0;  // In seconds.
};

}  // namespace ncclwatch::perf
