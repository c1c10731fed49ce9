#pragma once

#include <gtest/gtest.h>

#include <set>

#include "lib/judge/judge.h"
#include "lib/store/recorder.h"
#include "tests/support/memory_store.h"
#include "tests/unit/judge/scene.h"

namespace ncclwatch::test {

inline const std::string kWarm = "*: 4x AllReduce 1024 f32; sync\n";
inline const std::string kRank1Late = kWarm + "0,2: AllReduce 1024 f32\n";

struct Node {
  judge::IncidentIds ids;
  judge::Judge judge{ids};
  MemoryStore dumps;
  OpenIncidents open;
  store::Recorder recorder{dumps, open};
};

// The daemon's loop, on a clock that the test turns.
class Incidents : public testing::Test {
 protected:
  // Shows the scene for a while, and returns what was announced. Its stall begins with the test.
  std::vector<std::string> watch(const Scene& scene, Duration length, Duration step = 100ms) {
    std::vector<std::string> announced;
    for (const Duration end = elapsed + length; elapsed < end;) {
      elapsed += step;
      const Snapshot snapshot{"node", scene.stopped_at + elapsed, {}, {scene.job_after(elapsed)}};
      const Job& job = snapshot.jobs.front();
      const Policy policy;
      const judge::Observation seen{.job = job,
                                    .policy = policy,
                                    .now = snapshot.taken_at,
                                    .straggler = straggler ? &*straggler : nullptr};
      node->recorder.record(snapshot, job, policy, node->judge.rule(seen, node->judge.examine(seen)).get());
      for (const store::Event& event : node->recorder.end_tick(snapshot)) {
        last = event.incident;
        ids.insert(last->id);
        if (event.change == store::Change::refreshed) continue;
        const bool resolved = last->state == IncidentState::resolved;
        announced.push_back(resolved ? "resolved"
                                     : conclusion(last->verdict) + (last->alerted_at ? ", alert" : ""));
      }
    }
    return announced;
  }

  // No daemon runs for a while, and the next takes up what the last one stored.
  void restart(const Scene& scene, Duration down) {
    const IncidentPtr stored = node->open.empty() ? nullptr : node->open.at("key");
    elapsed += down;
    node = std::make_unique<Node>();
    if (!stored) return;
    node->judge.take_over(*stored, scene.stopped_at + elapsed);
    node->recorder.resume(*stored, scene.stopped_at + elapsed);
  }

  static Scene recovered() {
    Scene scene(3, kRank1Late + "1: AllReduce 1024 f32");
    scene.job.info.server = true;
    return scene;
  }

  std::unique_ptr<Node> node = std::make_unique<Node>();
  Duration elapsed{};
  std::optional<Verdict> straggler;
  model::IncidentPtr last;
  std::set<std::string> ids;
};

}  // namespace ncclwatch::test
