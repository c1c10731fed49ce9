// Waiting by polling, without using up a small machine.
#pragma once

#include <algorithm>
#include <chrono>
#include <ctime>

namespace ncclwatch::sim::real {

// The naps of one wait. They grow with it, so they add only a fraction to its length.
class Naps {
 public:
  void take() const {
    using namespace std::chrono_literals;
    const timespec nap{
        .tv_nsec = std::clamp<std::chrono::nanoseconds>((Clock::now() - since_) / 64, 20us, 5ms).count()};
    clock_nanosleep(CLOCK_MONOTONIC, 0, &nap, nullptr);
  }

 private:
  using Clock = std::chrono::steady_clock;

  Clock::time_point since_ = Clock::now();
};

}  // namespace ncclwatch::sim::real
