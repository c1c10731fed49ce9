#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <map>
#include <mutex>
#include <string>

#include "daemon/incident/tracker.h"
#include "daemon/main/worker.h"

namespace ncclwatch::main {

// Stores incidents on a thread of its own, so that a slow disk never holds up detection.
class DumpWriter {
 public:
  explicit DumpWriter(std::filesystem::path dump_dir) : dump_dir_(std::move(dump_dir)) {}

  // Replaces a version of the same incident that is still waiting.
  void write(incident::IncidentPtr incident);

  bool wait_until_idle(model::Time deadline) { return worker_.wait_until_idle(deadline); }

  std::uint64_t writes() const { return writes_; }
  std::uint64_t failures() const { return failures_; }

 private:
  void store_newest(const std::string& id);
  void count_failure(const std::string& id, const std::string& reason);

  std::filesystem::path dump_dir_;
  std::atomic<std::uint64_t> writes_ = 0;
  std::atomic<std::uint64_t> failures_ = 0;
  std::mutex mutex_;
  std::map<std::string, incident::IncidentPtr> waiting_;  // By id.
  std::string last_failed_id_;
  Worker worker_;  // Last, because its tasks use the rest.
};

}  // namespace ncclwatch::main
