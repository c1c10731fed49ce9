#pragma once

#include <pthread.h>

#include <atomic>

#include "agent/system.h"

// The standard library's locks can throw, which would bring its runtime into every process.
namespace ncclwatch::agent {

// Guards a few stores at a time. Nobody may call CUDA, NCCL or the kernel while holding it.
class SpinLock {
 public:
  void lock() {
    if (held_.exchange(true, std::memory_order_acquire)) [[unlikely]] {
      lock_contended();
    }
  }
  void unlock() { held_.store(false, std::memory_order_release); }

 private:
  [[gnu::noinline]] void lock_contended() {
    constexpr int kSpins = 20'000;
    for (int spins = 0; held_.load(std::memory_order_relaxed) || held_.exchange(true); ++spins) {
      // The holder has lost its CPU, perhaps to this thread.
      if (spins >= kSpins) sleep_for(kMicrosecond);
    }
  }

  std::atomic<bool> held_;
};

class Mutex {
 public:
  void lock() { pthread_mutex_lock(&mutex_); }
  void unlock() { pthread_mutex_unlock(&mutex_); }

 private:
  pthread_mutex_t mutex_ = PTHREAD_MUTEX_INITIALIZER;
};

template <typename Lock>
class Guard {
 public:
  explicit Guard(Lock& guarded) : lock_(guarded) { lock_.lock(); }
  ~Guard() {
    if (held_) lock_.unlock();
  }
  Guard(const Guard&) = delete;
  Guard& operator=(const Guard&) = delete;

  void lock() {
    lock_.lock();
    held_ = true;
  }
  void unlock() {
    held_ = false;
    lock_.unlock();
  }

 private:
  Lock& lock_;
  bool held_ = true;
};

}  // namespace ncclwatch::agent
