#include "daemon/main/dump_writer.h"

#include <spdlog/spdlog.h>

#include "daemon/incident/store.h"
#include "daemon/model/text.h"
#include "daemon/render/report.h"

namespace ncclwatch::main {
namespace {

// Bounds the memory that a hanging disk can cost.
constexpr std::size_t kMostWaiting = 256;

}  // namespace

void DumpWriter::write(incident::IncidentPtr incident) {
  const std::string id = incident->id;
  std::unique_lock lock(mutex_);
  if (waiting_.size() >= kMostWaiting && !waiting_.contains(id)) {
    lock.unlock();
    ++writes_;
    count_failure(id, "earlier writes to " + dump_dir_.string() + " have not finished");
  } else if (waiting_.insert_or_assign(id, std::move(incident)).second) {
    worker_.post([this, id] { store_newest(id); });
  }
}

void DumpWriter::store_newest(const std::string& id) {
  std::unique_lock lock(mutex_);
  const incident::IncidentPtr newest = std::move(waiting_.extract(id).mapped());
  lock.unlock();
  ++writes_;
  try {
    incident::store(dump_dir_, *newest, render::full_report(*newest, (dump_dir_ / id).string()));
  } catch (const std::exception& error) {
    count_failure(id, error.what());
  }
}

void DumpWriter::count_failure(const std::string& id, const std::string& reason) {
  ++failures_;
  const std::lock_guard lock(mutex_);
  // An open incident is stored again and again, and one complaint about it is enough.
  if (std::exchange(last_failed_id_, id) != id) {
    spdlog::error("incident {} is not stored: {}", id, model::printable(reason));
  }
}

}  // namespace ncclwatch::main
