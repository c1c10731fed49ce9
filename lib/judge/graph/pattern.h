#pragma once

#include <bitset>
#include <span>

#include "lib/judge/common.h"
#include "lib/model/past_launches.h"

// A rank's routine: the sequence of launches that it repeats, which is usually its training step.
namespace ncclwatch::judge {

using Fingerprints = std::span<const Fingerprint>;

// For each distance, how many launches from the first equal those so much later. Takes linear time.
std::vector<std::uint32_t> overlaps_of(Fingerprints launches);

// What the last of some launches repeat.
class Routine {
 public:
  explicit Routine(Fingerprints launches);

  // In launches; 0 if they do not repeat.
  std::size_t period() const { return period_; }
  // How many of the last launches it explains, without its first round and with it.
  std::size_t repeated() const { return overlaps_[period_]; }
  std::size_t run() const { return period_ + repeated(); }
  // The launch that it foretells, so many after the next.
  Fingerprint next(std::size_t later = 0) const { return last_round()[later % period_]; }
  Fingerprints last_round() const { return launches_.last(period_); }
  // The rank has done this before at the same point, so its loops vary in length.
  bool has_precedent(Fingerprint launch) const;
  // The period of the loop that `launch` would go on with; 0 if there is none.
  std::size_t loop_continued_by(Fingerprint launch) const;

 private:
  bool is_loop(std::size_t period) const { return period != 0 && overlaps_[period] >= period; }
  bool foretells(std::size_t period, Fingerprint launch) const { return launches_.last(period)[0] == launch; }

  Fingerprints launches_;
  std::vector<std::uint32_t> overlaps_;  // Counted from the end.
  std::size_t period_ = 0;
};

// Communicators, as far as fingerprints tell them apart.
using Tags = std::bitset<256>;
Tags tags_of(const std::vector<CommId>& communicators);

// A rank's launches around the one in question, from as far back as they are known.
struct Trace {
  std::vector<Fingerprint> launches;
  std::size_t at = 0;
  bool is_cut = false;  // It lacks the rank's first launches.

  Fingerprints before() const { return Fingerprints(launches).first(at); }
  Fingerprints from_there() const { return Fingerprints(launches).subspan(at); }
  // With only the launches on these communicators, and the one in question.
  Trace on(Tags tags) const;
};

// With at most `room` earlier launches. Teardowns that came later are left out.
Trace trace_of(const Rank& rank, std::uint64_t launch, std::size_t room = kMaxPastLaunches);

// Those that the main thread or `thread` launches on. A side thread's launches fall anywhere in a step.
std::vector<CommId> communicators_of_threads(const Rank& rank, int thread);

// The same, and those of autograd's threads, which work for the main thread.
std::vector<CommId> communicators_of_loop(const Rank& rank, int thread);

// Whether the launches before this one had begun to repeat.
bool has_pattern_before(const Rank& rank, std::uint64_t launch);

// The operations of its last period, which are also those that it would issue next; none without a pattern.
std::span<const Operation> expected_operations(const Rank& rank);

}  // namespace ncclwatch::judge
