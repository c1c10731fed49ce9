#pragma once

#include <elfutils/libdwfl.h>

#include <map>
#include <memory>
#include <vector>

#include "daemon/evidence/stack_sample.h"
#include "daemon/evidence/unwind/capture.h"

namespace ncclwatch::evidence {

// Turns captures into frames with libdw. It reads the process's libraries but never traces it.
class Unwinder {
 public:
  explicit Unwinder(int pid);
  Unwinder(const Unwinder&) = delete;
  Unwinder& operator=(const Unwinder&) = delete;

  // Its frames have addresses only.
  StackSample unwind(const Capture& capture);
  void name_frames(std::vector<StackSample>& samples) const;

 private:
  std::unique_ptr<Dwfl, void (*)(Dwfl*)> dwfl_;
  Path process_;
  const Capture* capture_ = nullptr;
};

}  // namespace ncclwatch::evidence
