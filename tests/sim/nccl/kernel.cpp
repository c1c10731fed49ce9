#include "tests/sim/nccl/kernel.h"

#include <algorithm>
#include <deque>
#include <set>

#include "tests/sim/nccl/arithmetic.h"
#include "tests/sim/nccl/transfer.h"

namespace ncclwatch::sim {
namespace {

// Every collective is a set of direct messages, a rank's message to itself included.
struct Shape {
  bool only_root_sends = false;
  bool only_root_receives = false;
  bool source_is_sliced = false;  // by receiver
  bool target_is_sliced = false;  // by sender
  bool reduces = false;
};

Shape shape_of(Function function) {
  switch (function) {
    case Function::all_reduce:
      return {.reduces = true};
    case Function::all_gather:
      return {.target_is_sliced = true};
    case Function::reduce_scatter:
      return {.source_is_sliced = true, .reduces = true};
    case Function::broadcast:
      return {.only_root_sends = true};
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
    if (operation.is_collective()) {
      add_collective(operation);
    } else {
      add_message(operation);
    }
  }

  void run() {
    communicator_.wait_until([this] {
      while (advance()) {
      }
      return communicator_.halted || finished();
    });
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

  void add_collective(const Operation& operation) {
    const Shape shape = shape_of(operation.function);
    const Label label{operation.function, operation.peer, ++communicator_.collectives_run, operation.bytes};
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
                              .source = source + (shape.source_is_sliced ? slice : 0)});
      }
      if (goes(peer, communicator_.rank)) {
        transfers_.push_back({.peer = peer,
                              .label = label,
                              .target = target + (shape.target_is_sliced ? slice : 0),
                              .previous = previous,
                              .reduction = &operation});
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
                               [this](const Transfer& each) { return each.finished(communicator_); }) &&
           collectives_outstanding() <= kSlots;
  }

  // The collectives whose messages from this rank some peer has yet to take.
  [[nodiscard]] std::size_t collectives_outstanding() const {
    std::set<std::uint64_t> sequences;
    for (int peer = 0; peer < communicator_.size; ++peer) {
      const Channel& channel =
          communicator_.link_to(peer).channels[static_cast<std::size_t>(Lane::collective)];
      for (std::uint64_t position = channel.consumed; position < channel.posted; ++position) {
        sequences.insert(channel.labels[position % kSlots].sequence);
      }
    }
    return sequences.size();
  }

  ncclComm& communicator_;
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
}

}  // namespace ncclwatch::sim
