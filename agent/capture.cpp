#include "agent/capture.h"

#include "agent/driver.h"
#include "agent/session.h"

namespace ncclwatch::agent {
namespace {

using proto::ReplayMarks;

bool is_spare(const Session& session, const proto::GraphSite* sites) {
  return sites == &session.graph_sites.spare;
}

// Launches that do not fit in the table get the spare site. They still get their kernels, because a job that
// updates a graph from a new capture relies on both having the same shape.
proto::GraphSite* take_sites(Session& session, Track& track, std::uint32_t count) {
  CUstreamCaptureStatus status{};
  cuuint64_t capture = 0;
  CUgraph graph = nullptr;
  if (driver.capture_info(track.stream, &status, &capture, &graph, nullptr, nullptr) != CUDA_SUCCESS ||
      status != CU_STREAM_CAPTURE_STATUS_ACTIVE) {
    capture = 0;
  }
  Guard guard(session.lock);
  const auto [sites, starts_graph] = session.graph_sites.take(track, capture, count);
  guard.unlock();
  if (starts_graph && capture != 0) session.graph_sites.free_with(graph, sites);
  if (sites != nullptr &&
      track.communicator->device->pin_site(sites - session.segment.graph_sites.data()) != 0)
    return sites;
  session.report(proto::Gap::graph_sites_full);
  return &session.graph_sites.spare;
}

// For the kernel that counts in one `field` of the sites' ReplayMarks.
CounterArguments counting(Session& session, Device& device, const proto::GraphSite* sites,
                          std::size_t field) {
  if (is_spare(session, sites)) {
    return {.count = device.counts + offsetof(DeviceCounts, spare) + field,
            .mark = device.address_of(&session.segment.gpu.spare) + field};
  }
  const std::size_t site = sites - session.segment.graph_sites.data();
  return {.count = device.counts + offsetof(DeviceCounts, replays) + site * sizeof(ReplayMarks) + field,
          .mark = device.pin_site(site) + field,
          .site = site,
          .base = sites->base,
          .start = device.counts + offsetof(DeviceCounts, starts) + site * sizeof(std::uint64_t)};
}

bool capture_counter(Session& session, const Track& track, const CounterArguments& arguments) {
  if (track.communicator->device->launch_counter(track.stream, arguments)) return true;
  session.report(proto::Gap::graphs_unmarked);
  return false;
}

}  // namespace

[[gnu::noinline]] proto::GraphSite* begin_captured(Session& session, Track& track, std::uint32_t count) {
  Device& device = *track.communicator->device;
  if (device.counter == nullptr) {
    session.report(proto::Gap::graphs_unmarked);
    return nullptr;
  }

  const ContextScope context(device.context);
  proto::GraphSite* sites = take_sites(session, track, count);
  CounterArguments arguments = counting(session, device, sites, offsetof(ReplayMarks, started));
  if (!is_spare(session, sites)) {
    const std::size_t owner = track.communicator->shared->owner;
    arguments.log_count = device.counts + offsetof(DeviceCounts, logs) + owner * sizeof(std::uint64_t);
    arguments.log = device.address_of(&session.segment.gpu.replay_logs[owner]);
  }
  return capture_counter(session, track, arguments) ? sites : nullptr;
}

[[gnu::noinline]] void describe_captured(Session& session, std::span<const Call> calls, const Track& track,
                                         proto::GraphSite* sites) {
  const Guard guard(session.lock);
  std::uint32_t count = 0;
  for (const Call& call : calls) {
    if (call.track != &track) continue;
    const std::uint32_t ordinal = ++Communicators::lane_for(*call.communicator, call.arguments).captured;
    if (sites == nullptr || is_spare(session, sites)) continue;
    proto::GraphSite& site = sites[count++];
    site.communicator = call.communicator->shared->serial;
    site.ordinal = ordinal;
    site.arguments = call.arguments;
    site.call_site = call.origin.site;
  }
  if (sites != nullptr && !is_spare(session, sites)) proto::store(sites->in_call, count);
}

[[gnu::noinline]] void withdraw_captured(Session& session, std::span<const Call> calls, const Track& track) {
  const Guard guard(session.lock);
  for (const Call& call : calls) {
    if (call.track == &track) --Communicators::lane_for(*call.communicator, call.arguments).captured;
  }
}

[[gnu::noinline]] void end_captured(Session& session, Track& track, proto::GraphSite* sites,
                                    std::uint32_t count) {
  Device& device = *track.communicator->device;
  const ContextScope context(device.context);
  CounterArguments arguments = counting(session, device, sites, offsetof(ReplayMarks, completed));
  if (!is_spare(session, sites))
    arguments.times = device.address_of(&session.segment.gpu.replay_times[track.communicator->shared->owner]);
  if (capture_counter(session, track, arguments) && !is_spare(session, sites))
    proto::store(sites->length, count);
}

}  // namespace ncclwatch::agent
