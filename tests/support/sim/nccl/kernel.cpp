#include "tests/support/sim/nccl/kernel.h"

#include <algorithm>
#include <deque>

#include "tests/support/sim/nccl/arithmetic.h"
#include "tests/support/sim/nccl/faults.h"
#include "tests/support/sim/nccl/transfer.h"

namespace ncclwatch::sim {
namespace {

// Every collective but a broadcast is a set of direct messages, a rank's message to itself included.
struct Shape {
  bool only_root_sends = false;
  bool only_root_receives = false;
  bool source_is_sliced = false;  // by receiver
  bool target_is_sliced = false;  // by sender
  bool reduces = false;
  bool is_a_ring = false;  // in NCCL, where each rank then reads only from the one before it
};

Shape shape_of(Function function) {
  switch (function) {
    case Function::all_reduce:
      return {.reduces = true, .is_a_ring = true};
    case Function::all_gather:
      return {.target_is_sliced = true, .is_a_ring = true};
    case Function::reduce_scatter:
      return {.source_is_sliced = true, .reduces = true, .is_a_ring = true};
    case Function::reduce:
      return {.only_root_receives = true, .reduces = true};
    case Function::all_to_all:
      return {.source_is_sliced = true, .target_is_sliced = true};
    case Function::gather:
      return {.only_root_receives = true, .target_is_sliced = true};
    case Function::scatter:
      return {.only_root_sends = true, .source_is_sliced = true};
    default:
      return {};
  }
}

class Kernel {
 public:
  explicit Kernel(ncclComm& communicator) : communicator_(communicator) {}

  void add(const Operation& operation) {
    if (operation.function == Function::broadcast) {
      add_broadcast(operation);
    } else if (operation.is_collective()) {
      add_collective(operation);
    } else {
      add_message(operation);
    }
  }

  void run() {
    communicator_.wait_until(
        [this] {
          while (advance()) {
          }
          look_for_closed_connections();
          return communicator_.halted || finished();
        },
        kExitCheckPeriod);
    for (auto& [operation, totals] : totals_) {
      if (operation->reduction == ncclAvg) divide(totals, communicator_.size, operation->type);
      std::ranges::copy(totals, static_cast<char*>(operation->target));
    }
  }

 private:
  void add_message(const Operation& operation) {
    const bool one_sided = operation.function >= Function::put_signal;
    transfers_.push_back(
        {.lane = one_sided ? Lane::one_sided : Lane::point_to_point,
         .outgoing = operation.function == Function::send || operation.function == Function::put_signal,
         .peer = operation.peer,
         .label = {.bytes = operation.bytes, .window = operation.window, .offset = operation.window_offset},
         .source = static_cast<const char*>(operation.source),
         .target = static_cast<char*>(operation.target)});
  }

  // It goes round the ring from its root. A rank cannot tell which root its neighbour meant.
  void add_broadcast(const Operation& operation) {
    const Label label{Function::broadcast, 0, ++communicator_.collectives_run, operation.bytes};
    const bool is_root = communicator_.rank == operation.peer;
    const auto* source = static_cast<const char*>(operation.source);
    auto* target = static_cast<char*>(operation.target);
    if (is_root)
      transfers_.push_back({.outgoing = true, .peer = communicator_.rank, .label = label, .source = source});
    transfers_.push_back(
        {.peer = is_root ? communicator_.rank : communicator_.previous(), .label = label, .target = target});
    if (communicator_.next() == operation.peer) return;
    transfers_.push_back({.outgoing = true,
                          .peer = communicator_.next(),
                          .label = label,
                          .source = target,
                          .previous = &transfers_.back()});
  }

  void add_collective(const Operation& operation) {
    const Shape shape = shape_of(operation.function);
    // These two take the same steps round NCCL's ring, so one passes for the other.
    const Function steps =
        operation.function == Function::reduce_scatter ? Function::all_gather : operation.function;
    const Label label{steps, operation.peer, ++communicator_.collectives_run, operation.bytes};
    const auto goes = [&](int from, int to) {
      return (!shape.only_root_sends || from == operation.peer) &&
             (!shape.only_root_receives || to == operation.peer);
    };

    const char* source = contribution(operation, shape);
    auto* target = static_cast<char*>(operation.target);
    if (shape.reduces && goes(0, communicator_.rank)) {
      // The target may be the source, so it is written last.
      target = totals_.emplace_back(&operation, std::vector<char>(operation.bytes)).second.data();
    }

    const Transfer* previous = nullptr;
    for (int peer = 0; peer < communicator_.size; ++peer) {
      const std::size_t slice = peer * operation.bytes;
      if (goes(communicator_.rank, peer)) {
        transfers_.push_back({.outgoing = true,
                              .peer = peer,
                              .label = label,
                              .source = source + (shape.source_is_sliced ? slice : 0),
                              .runs_ahead = shape.only_root_sends || shape.only_root_receives});
      }
      if (goes(peer, communicator_.rank)) {
        transfers_.push_back({.peer = peer,
                              .label = label,
                              .target = target + (shape.target_is_sliced ? slice : 0),
                              .previous = previous,
                              .reduction = &operation,
                              .on_a_socket = !shape.is_a_ring || peer == communicator_.previous()});
        if (shape.reduces) previous = &transfers_.back();
      }
    }
  }

  const char* contribution(const Operation& operation, const Shape& shape) {
    const auto* source = static_cast<const char*>(operation.source);
    if (operation.premultiplier.empty()) return source;
    const std::size_t bytes = operation.bytes * (shape.source_is_sliced ? communicator_.size : 1);
    std::vector<char>& scaled = scaled_sources_.emplace_back(source, source + bytes);
    multiply(scaled, operation.premultiplier.data(), operation.type);
    return scaled.data();
  }

  bool advance() {
    RankSet busy[kLanes][2] = {};  // messages on one channel keep their order
    RankSet touched = 0;
    for (Transfer& transfer : transfers_) {
      RankSet& busy_peers = busy[static_cast<std::size_t>(transfer.lane)][transfer.outgoing ? 1 : 0];
      if ((busy_peers & only(transfer.peer)) != 0) continue;
      if (transfer.advance(communicator_)) touched |= only(transfer.peer);
      if (!transfer.moved()) busy_peers |= only(transfer.peer);
    }
    communicator_.ring(touched & ~only(communicator_.rank));
    return touched != 0;
  }

  [[nodiscard]] bool finished() const {
    return std::ranges::all_of(transfers_,
                               [this](const Transfer& each) { return each.finished(communicator_); });
  }

  // Only a rank that reads from a closed connection gets an error. Its kernel hangs like the others.
  void look_for_closed_connections() {
    const auto now = std::chrono::steady_clock::now();
    if (now < looked_at_ + kExitCheckPeriod) return;
    looked_at_ = now;
    RankSet asked = 0;
    for (const Transfer& transfer : transfers_) {
      if (!transfer.on_a_socket || (asked & only(transfer.peer)) != 0 || !transfer.starved(communicator_))
        continue;
      asked |= only(transfer.peer);
      // The peer may have delivered, and gone, since the first look.
      if (communicator_.member(transfer.peer).has_hung_up() && transfer.starved(communicator_)) {
        communicator_.state = ncclRemoteError;
      }
    }
  }

  ncclComm& communicator_;
  std::chrono::steady_clock::time_point looked_at_ = std::chrono::steady_clock::now();
  std::deque<Transfer> transfers_;
  std::vector<std::pair<const Operation*, std::vector<char>>> totals_;
  std::vector<std::vector<char>> scaled_sources_;
};

}  // namespace

void run_kernel(ncclComm& communicator, std::span<const Operation> operations) {
  if (communicator.halted) return;
  Kernel kernel(communicator);
  for (const Operation& operation : operations) kernel.add(operation);
  kernel.run();
  for (const Operation& operation : operations) linger_if_slow(operation.bytes);
}

}  // namespace ncclwatch::sim
