#include "cli/trace/tracks.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <ranges>

#include "lib/report/terms.h"

namespace ncclwatch::cli {
namespace {

namespace json = boost::json;
using model::Operation;
using std::chrono::microseconds;

// Operations that one call put on one stream. They start and finish together.
using Launch = std::vector<const Operation*>;

constexpr const char* kHostTiming = "host clock: both ends up to a kernel tick early";
constexpr const char* kPolledTiming =
    "polled: both ends about 2 ms late at most, unless the poller is held up";
constexpr const char* kMeasuredTiming = "exact length, by the GPU's clock; its place is polled";
constexpr const char* kReplayTiming = "read every 100 ms: neither its length nor its place is exact";
constexpr const char* kMeasuredReplayTiming =
    "exact length, by the GPU's clock; its place is only that of a read every 100 ms";

bool is_host_call(const Operation& operation) {
  return lane_of(operation.type) == model::Lane::host_call;
}

// The slices are in launch order, which is surer than their times. Those are late, if anything, so each slice
// goes as late as they allow, and before the next one.
void lay_out(std::vector<Slice>& slices) {
  Time next = Time::max();
  for (Slice& slice : std::views::reverse(slices)) {
    slice.end = std::min(slice.end, next);
    if (slice.measured != Duration()) {
      slice.end = std::min(slice.end, slice.start + slice.measured);
      slice.start = slice.end - slice.measured;
    }
    next = slice.start = std::min(slice.start, slice.end - microseconds(1));
  }
}

class Tracks {
 public:
  Tracks(const model::Rank& rank, const report::GroupNames& groups, Time now)
      : rank_(rank), groups_(groups), now_(rank.exited_at.value_or(now)) {}

  void add(const Launch& launch, microseconds measured) {
    const Operation& first = *launch.front();
    if (is_host_call(first)) {
      // On a nonblocking communicator it goes on after it has returned.
      const std::optional<Time> end = first.gpu_observed ? first.completed_at : first.returned_at;
      return threads_[first.thread].push_back(slice_of(launch, first.entered_at, end, kHostTiming));
    }
    const bool is_replay = first.graph_site != 0 && first.returned_at;
    if (!is_replay)
      threads_[first.thread].push_back(slice_of(launch, first.entered_at, first.returned_at, kHostTiming));
    if (!first.gpu_observed) return;
    if (!first.started_at) return add_queued(launch);
    const bool is_timed = measured != microseconds() && first.completed_at;
    const char* eager_timing = is_timed ? kMeasuredTiming : kPolledTiming;
    const char* replay_timing = is_timed ? kMeasuredReplayTiming : kReplayTiming;
    Slice run =
        slice_of(launch, *first.started_at, first.completed_at, is_replay ? replay_timing : eager_timing);
    if (is_timed) run.measured = measured;
    run.args["exact_length"] = is_timed;
    streams_[stream_of(first)].push_back(std::move(run));
  }

  std::vector<Track> finish() {
    std::vector<Track> tracks;
    tracks.reserve(threads_.size() + streams_.size());
    for (auto& [thread, slices] : threads_)
      tracks.push_back({fmt::format("thread {}", thread), std::move(slices)});
    for (auto& [name, slices] : streams_) tracks.push_back({name, std::move(slices)});
    for (Track& track : tracks) lay_out(track.slices);
    return tracks;
  }

 private:
  // A replay's stream is not known, but a communicator runs one launch at a time.
  std::string stream_of(const Operation& operation) {
    if (operation.stream != 0)
      return fmt::format("stream {}",
                         numbers_.try_emplace(operation.stream, numbers_.size() + 1).first->second);
    return fmt::format("{} of group {}", operation.graph_site != 0 ? "graph replays" : "streams",
                       groups_.label(operation.comm));
  }

  // Only the head of the queue: the others overlap it, and are marked on their threads.
  void add_queued(const Launch& launch) {
    std::vector<Slice>& queue = streams_[stream_of(*launch.front()) + ", next in line"];
    if (queue.empty()) queue.push_back(slice_of(launch, launch.front()->entered_at, {}, kHostTiming));
  }

  // Empty if it is not known to be unfinished.
  std::string_view unfinished_state(const Operation& operation) const {
    if (is_pending(operation)) {
      if (!operation.returned_at) return "the call has not returned";
      if (is_host_call(operation)) return "NCCL goes on with it";
      return operation.started_at ? "started on the GPU" : "not seen to start on the GPU";
    }
    const model::Communicator* view = find_communicator(rank_, operation.comm);
    const bool is_abandoned = view != nullptr && view->state == model::CommState::aborted &&
                              !operation.completed_at && !is_host_call(operation);
    return is_abandoned ? "not seen to finish before its communicator was aborted" : "";
  }

  json::object args_of(const Operation& operation) const {
    json::object args{{"operation", describe(operation)},
                      {"group", groups_.label(operation.comm)},
                      {"communicator", to_string(operation.comm)},
                      {"seq", operation.seq},
                      {"bytes", bytes_of(operation)}};
    if (const model::CallSite* site = find_site(rank_, operation.site))
      args["source"] = report::describe(*site);
    return args;
  }

  Slice slice_of(const Launch& launch, Time start, std::optional<Time> end, const char* timing) const {
    Slice slice{.start = start, .end = end.value_or(std::max(now_, start)), .args = args_of(*launch.front())};
    std::vector<std::string_view> types;
    json::array members;
    std::uint64_t bytes = 0;
    for (const Operation* operation : launch) {
      const std::string_view type = report::name_type(*operation);
      if (std::ranges::count(types, type) == 0) types.push_back(type);
      if (launch.size() > 1) members.push_back(args_of(*operation));
      bytes += bytes_of(*operation);
    }
    slice.name = fmt::format("{}", fmt::join(types, " + "));
    if (launch.size() > 1) {
      slice.name += fmt::format(" ({} operations)", launch.size());
      slice.args["bytes"] = bytes;
      slice.args["operations"] = std::move(members);
    }
    slice.args["timing"] = timing;
    if (const std::string_view state = unfinished_state(*launch.front()); !state.empty()) {
      slice.name += " (unfinished)";
      slice.args["unfinished"] = state;
    }
    return slice;
  }

  const model::Rank& rank_;
  const report::GroupNames& groups_;
  Time now_;
  std::map<std::uint64_t, std::size_t> numbers_;  // Of streams.
  std::map<int, std::vector<Slice>> threads_;
  std::map<std::string, std::vector<Slice>> streams_;
};

}  // namespace

std::vector<Track> tracks_of(const model::Rank& rank, const report::GroupNames& groups, Time now) {
  std::map<std::pair<std::uint64_t, std::uint64_t>, Launch> launches;
  for (const Operation& operation : rank.operations)
    launches[{operation.launch, operation.stream}].push_back(&operation);
  Tracks tracks(rank, groups, now);
  for (const auto& [key, launch] : launches)
    tracks.add(launch, microseconds(std::ranges::max(launch, {}, &Operation::gpu_time_us)->gpu_time_us));
  return tracks.finish();
}

}  // namespace ncclwatch::cli
