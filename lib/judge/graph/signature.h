#pragma once

#include "lib/judge/common.h"

namespace ncclwatch::judge {

// What the members must agree on.
struct Signature {
  OpType type = OpType::AllReduce;
  DataType dtype = DataType::none;
  std::uint64_t bytes = 0;
  int root = -1;
  Reduction reduction = Reduction::none;

  auto operator<=>(const Signature&) const = default;
};

// Operations that only move data agree if their bytes do, and a send agrees with a receive.
inline Signature signature_of(const Operation& operation, bool with_reduction) {
  if (is_transfer(operation.type)) {
    return {.type = OpType::Send, .bytes = bytes_of(operation)};
  }
  const bool reduces = has_trait(operation.type, proto::kReduces);
  return {operation.type, reduces ? operation.dtype : DataType::none, bytes_of(operation), operation.peer,
          with_reduction ? operation.reduction : Reduction::none};
}

// NCCL reorders a group, and calls that overlap from two threads have no order.
inline bool in_no_order(const Operation& earlier, const Operation& later) {
  if (earlier.launch == later.launch) return true;
  return earlier.thread != later.thread && (!earlier.returned_at || later.entered_at <= *earlier.returned_at);
}

}  // namespace ncclwatch::judge
