// A statically linked NCCL calls no wrapper, but it can be told to load the agent as its profiler. It then
// names each kernel's operations just after launching it, and says when each of their channels starts and
// stops. Here those reports take the place of the GPU's stream marks, and the poller does the rest.
#include <dlfcn.h>

#include <algorithm>
#include <utility>

#include "agent/group.h"
#include "agent/profiler_api.h"
#include "agent/session.h"
#include "agent/watch.h"

namespace ncclwatch::agent {
namespace {

using proto::store;

// One kernel.
struct Plan {
  std::uint64_t number;
  Track* track;
  std::uint64_t launch;  // 0 until all its operations are known.
  std::uint32_t channels;
  std::uint32_t channels_stopped;
  bool started;
};

// Under the session's lock. A plan that has been overwritten completes when a later one starts.
std::array<Plan, 1 << 14> plans;
std::uint64_t newest_plan;

// A handle is a plan's number and an event type, so that none can dangle.
void* handle_for(std::uint64_t plan, std::uint8_t type) {
  return reinterpret_cast<void*>(plan << 8 | type);
}

Plan* plan_of(const void* handle) {
  const std::uint64_t number = reinterpret_cast<std::uint64_t>(handle) >> 8;
  Plan& plan = plans[number % plans.size()];
  return number != 0 && plan.number == number ? &plan : nullptr;
}

Queue<Call>* told_so_far() {
  Group* groups = groups_of_thread();
  return groups != nullptr ? &groups[kGroupsPerThread - 1].calls : nullptr;
}

template <std::size_t kSize>
int index_in(const std::array<std::string_view, kSize>& names, const char* name) {
  const auto found = name != nullptr ? std::ranges::find(names, std::string_view(name)) : names.end();
  return found != names.end() ? static_cast<int>(found - names.begin()) : kNoValue;
}

// False for a function that is not known here.
bool describe(const profiler::Event& event, proto::Arguments& arguments) {
  // By OpType and by ncclDataType_t. NCCL has no name for ncclUint8.
  static constexpr std::array<std::string_view, 10> kFunctions{
      "AllReduce", "AllGather", "ReduceScatter", "Reduce", "Broadcast",
      "AlltoAll",  "Gather",    "Scatter",       "Send",   "Recv"};
  static constexpr std::array<std::string_view, 12> kTypes{
      "ncclInt8",    "Unknown",     "ncclInt32",   "ncclUint32",   "ncclInt64",      "ncclUint64",
      "ncclFloat16", "ncclFloat32", "ncclFloat64", "ncclBfloat16", "ncclFloat8e4m3", "ncclFloat8e5m2"};

  const auto fill = [&](const auto& told, int peer) {
    const int function = index_in(kFunctions, told.function);
    const auto type = static_cast<OpType>(function);
    const bool has_peer = type >= OpType::reduce && type != OpType::all_to_all;
    arguments =
        arguments_of(type, told.count, index_in(kTypes, told.dtype), kNoValue, has_peer ? peer : kNoValue);
    return function != kNoValue;
  };
  return event.type == profiler::kCollective ? fill(event.collective, event.collective.root)
                                             : fill(event.transfer, event.transfer.peer);
}

// NCCL reports no channel of a send to oneself, nor of a kernel for symmetric memory, whose count is 0.
std::uint32_t reporting_channels(const profiler::Event& event) {
  if (event.type == profiler::kCollective) return event.collective.channels;
  return event.transfer.peer != event.rank ? event.transfer.channels : 0;
}

void update_marks(Session& session, const Plan& plan) {
  proto::StreamMarks& marks = session.segment.gpu.streams[plan.track->index];
  if (plan.started) store(marks.started, std::max(marks.started, plan.launch));
  if (plan.started && plan.channels_stopped >= plan.channels) {
    store(marks.completed, std::max(marks.completed, plan.launch));
  }
}

// False if a table is full.
bool record(Session& session, Plan& plan, std::span<const Call> calls, int thread, Nanoseconds time) {
  Communicator& communicator = *plan.track->communicator;
  plan.launch = session.ledger.begin_launch(calls.size(), thread, time);
  Entry* previous = nullptr;
  for (const Call& call : calls) {
    proto::Channel* channel = session.communicators.channel_for(communicator, call.arguments);
    if (channel == nullptr) return false;
    session.ledger.count_accepted(communicator, call.arguments);
    Entry* entry = session.ledger.add(communicator, *channel, call.arguments);
    if (entry == nullptr) continue;
    entry->record->returned_at = time;
    entry->record->stream_marks = plan.track->index;
    if (plan.channels == 0) entry->record->flags |= proto::kUnobserved;
    entry->events.closed = true;
    if (previous != nullptr) {
      previous->next_in_batch = entry;
    } else {
      plan.track->append(*entry);
    }
    previous = entry;
  }
  session.ledger.publish();
  return true;
}

Result start_event(void* context, void** handle, const profiler::Event* event) {
  *handle = nullptr;
  Session* session = active_session();
  if (session == nullptr || context == nullptr) return kSuccess;
  auto& communicator = *static_cast<Communicator*>(context);

  if (event->type == profiler::kGroup) {
    const Guard guard(session->lock);
    thread_state.plan = ++newest_plan;
    plans[newest_plan % plans.size()] = {.number = newest_plan, .track = communicator.tracks};
    *handle = handle_for(newest_plan, event->type);
  } else if (event->type == profiler::kCollective || event->type == profiler::kTransfer) {
    Call call{};
    if (!describe(*event, call.arguments) || !communicator.gives_a_position(call.arguments)) return kSuccess;
    if (Queue<Call>* told = told_so_far(); told == nullptr || !told->push(call))
      switch_off("it is out of memory");
    *handle = handle_for(thread_state.plan, event->type);
    const Guard guard(session->lock);
    if (Plan* plan = plan_of(*handle)) plan->channels += reporting_channels(*event);
  } else if (event->type == profiler::kKernelChannel) {
    const Guard guard(session->lock);
    if (Plan* plan = plan_of(event->parent)) {
      plan->started = true;
      update_marks(*session, *plan);
      *handle = handle_for(plan->number, event->type);
    }
  }
  return kSuccess;
}

Result stop_event(void* handle) {
  Session* session = active_session();
  const auto type = static_cast<std::uint8_t>(reinterpret_cast<std::uint64_t>(handle));
  Queue<Call>* told = type == profiler::kGroup ? told_so_far() : nullptr;
  if (session == nullptr || (told == nullptr && type != profiler::kKernelChannel)) return kSuccess;

  const int thread = thread_id();
  const Nanoseconds time = now();
  Guard guard(session->lock);
  bool has_room = true;
  if (Plan* plan = plan_of(handle)) {
    if (told != nullptr) {
      has_room = record(*session, *plan, told->items(), thread, time);
    } else {
      ++plan->channels_stopped;
    }
    update_marks(*session, *plan);
  }
  guard.unlock();
  if (told != nullptr) told->clear();
  if (!has_room) switch_off("it exchanges data with more peers than the agent can follow");
  return kSuccess;
}

// Then this NCCL is one that the wrappers see, and they see more.
bool wrappers_are_making_one(Session& session) {
  const Guard guard(session.lock);
  return std::ranges::any_of(session.communicators.all(), [](const Communicator& communicator) {
    return communicator.library != nullptr && !communicator.adopted && !communicator.released;
  });
}

Result init(void** context, std::uint64_t hash, int* mask, const char* /*name*/, int /*nodes*/, int size,
            int rank, void* logger) {
  *context = nullptr;
  Session* session = start_session();
  if (session == nullptr || wrappers_are_making_one(*session)) return kSuccess;
  Dl_info nccl{.dli_fname = ""};
  dladdr(logger, &nccl);

  const Guard setup(session->setup_mutex);
  const int device = Devices::current_index();
  Guard guard(session->lock);
  Communicator* made = session->communicators.create(
      {.identity = {.id = hash, .nccl_hash = hash}, .size = size, .rank = rank, .device = device});
  const bool has_track =
      made != nullptr && session->communicators.add_track(*made, nullptr, 0, false) != nullptr;
  guard.unlock();
  if (!has_track || !made->make_peers(size)) {
    switch_off("it has more communicators or GPUs than the agent can follow");
    return kSuccess;
  }

  proto::Rank& owner = session->segment.ranks[made->shared->owner];
  if (device >= 0) Devices::describe(device, owner);
  if (owner.nccl_path[0] == '\0') copy_text(owner.nccl_path, nccl.dli_fname);
  store(owner.tracking, proto::Tracking::events);
  session->report(proto::Gap::profiler_only);
  guard.lock();
  store(made->shared->state, proto::CommState::ready);
  *context = made;
  *mask = profiler::kGroup | profiler::kCollective | profiler::kTransfer | profiler::kKernelChannel;
  return kSuccess;
}

Result init_v4(void** context, int* mask, const char* name, std::uint64_t hash, int nodes, int size, int rank,
               void* logger) {
  return init(context, hash, mask, name, nodes, size, rank, logger);
}

Result ignore_state(void* /*handle*/, int /*state*/, void* /*arguments*/) {
  return kSuccess;
}

Result finalize(void* context) {
  Session* session = active_session();
  if (session == nullptr || context == nullptr) return kSuccess;
  auto& communicator = *static_cast<Communicator*>(context);
  const Nanoseconds time = now();
  const Guard guard(session->lock);
  store(communicator.shared->left_at, time);
  store(communicator.shared->state, proto::CommState::leaving);
  session->communicators.release(communicator);
  return kSuccess;
}

}  // namespace

extern "C" [[gnu::visibility("default")]] const profiler::PluginV4 ncclProfiler_v4{
    "ncclwatch", init_v4, start_event, stop_event, ignore_state, finalize};
extern "C" [[gnu::visibility("default")]] const profiler::PluginV5 ncclProfiler_v5{
    "ncclwatch", init, start_event, stop_event, ignore_state, finalize};

}  // namespace ncclwatch::agent
