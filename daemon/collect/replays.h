#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "daemon/collect/agent_view.h"
#include "daemon/collect/shared_memory.h"

namespace ncclwatch::collect {

// Turns the counts that CUDA graphs keep into operations. Their times are those of the read, and
// their lengths the GPU's.
class Replays {
 public:
  // Lists new replays and completes earlier ones. Returns the number of operations that were missed.
  std::uint64_t read_progress(const SharedMemory& memory, AgentView& view, Time now, std::size_t max_new);

  // Adds the positions of all sites, and of the calls that are being captured.
  void read_issued(const SharedMemory& memory, AgentView& view) const;

  // Forgets the sites that the agent has freed. False if it has freed none since the last call, so that what
  // was read in between holds. Otherwise the histories have gaps, until read_progress cuts those off.
  bool follow_sweeps(const SharedMemory& memory, AgentView& view);

  std::size_t sites() const { return sites_.size(); }

 private:
  // The first site of a launch has all the fields, and the others only the first five.
  struct Site {
    proto::Arguments arguments{};
    std::uint32_t ordinal = 0;
    std::uint32_t communicator = 0;  // 0 until it has been read.
    std::uint16_t call_site = 0;
    bool repeats_call_site = false;  // An earlier one of its launch has the same.
    std::uint32_t length = 0;
    std::uint64_t base = 0;
    std::uint64_t started = 0;
    std::uint64_t completed = 0;
    std::uint64_t listed = 0;
    Time completed_at;

    std::uint64_t replays_at(std::uint64_t mark) const { return mark - std::min(mark, base); }
    model::Operation operation() const;
  };

  struct Call {
    std::uint32_t communicator = 0;
    std::vector<model::Channel> channels;
  };

  struct NewReplays {
    std::vector<OperationEntry> entries;
    std::uint64_t whole_after = 0;  // No replay after this one in the log is of a freed site.
  };

  bool is_unchanged(const SharedMemory& memory, std::size_t first) const;
  void read_launch(const SharedMemory& memory, AgentView& view, std::size_t first);
  void read_call(const SharedMemory& memory, AgentView& view, std::size_t first, Time now);
  void read_counts(const SharedMemory& memory, AgentView& view, std::size_t first, Time now);
  void list(AgentView& view, std::size_t first, std::uint64_t replay, std::uint64_t order, Time now,
            std::vector<OperationEntry>& replays);
  NewReplays new_replays(const SharedMemory& memory, AgentView& view, std::size_t owner, Time now,
                         std::size_t max_listed);

  std::vector<Site> sites_;
  std::map<std::size_t, Call> calls_;         // Calls that are being captured, by their first site.
  std::vector<std::uint64_t> log_positions_;  // By rank.
  std::uint64_t missed_ = 0;
  std::uint64_t sweeps_ = 0;
  bool was_swept_ = false;  // Since the replay logs were last read.
};

// Sorts long lists of positions, and joins those of graph sites that can be listed as one.
void tidy_positions(AgentView& view, std::size_t sites);

}  // namespace ncclwatch::collect
