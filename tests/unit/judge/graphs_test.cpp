#include <gmock/gmock.h>

#include "tests/unit/judge/scene.h"

// CUDA graphs: replays that differ, and calls that block while they are captured.
namespace ncclwatch::test {
namespace {

using ::testing::HasSubstr;

const std::string kSmall = "AllGather 800 bf16 site=1";
const std::string kLarge = "AllGather 1600 bf16 site=2";

// Each rank runs its own steps to their end, as NCCL lets some mismatches do.
Scene finished(const std::vector<std::string>& steps) {
  const int size = static_cast<int>(steps.size());
  Scene scene(size, "*: sync");
  for (int rank = 0; rank < size; ++rank) {
    const Scene alike(size, "*: " + steps[rank]);
    scene.job.ranks[rank] = alike.job.ranks[rank];
    scene.stopped_at = std::max(scene.stopped_at, alike.stopped_at);
  }
  return scene;
}

std::string in_a_loop(int count, const std::string& step) {
  return "\n*: " + std::to_string(count) + "x " + step + "\n*: ";
}

TEST(Replays, OfAnotherGraphAreAMismatchThoughTheyFinish) {
  const std::string warm = "sync" + in_a_loop(10, kSmall);
  const Verdict verdict = *finished({warm + kLarge, warm + kSmall, warm + kSmall}).verdict_after(1s);
  EXPECT_EQ(conclusion(verdict), "critical mismatch 0");
  EXPECT_THAT(words_of(verdict).next_step, HasSubstr("the same CUDA graph"));
  EXPECT_EQ(finished({warm + kLarge, warm + kLarge}).after(1s), "healthy");
}

TEST(Replays, AreComparedWhileOneRankIsAheadAndHistoryIsCut) {
  const std::string warm = "sync" + in_a_loop(40, kSmall);
  Scene scene = finished(
      {warm + kSmall + in_a_loop(20, kSmall) + "sync", warm + kLarge + in_a_loop(21, kSmall) + "sync"});
  std::vector<Operation>& listed = scene.job.ranks[0].operations;
  listed.erase(listed.begin(), listed.begin() + 7);
  EXPECT_EQ(scene.after(1s), "critical mismatch 1");
}

TEST(Replays, OfOneGraphThatWasCapturedDifferentlyAreAMismatchWhenTheyHang) {
  EXPECT_EQ(Scene(3, "0,1: " + kSmall + "\n2: AllGather 1600 bf16 site=1").after(1s), "critical mismatch 2");
}

TEST(Replays, AgreeWhateverTheOrderOfCapturing) {
  EXPECT_EQ(
      finished({"3x " + kSmall + "; " + kLarge, "3x AllGather 800 bf16 site=2; AllGather 1600 bf16 site=1"})
          .after(1s),
      "healthy");
}

TEST(Replays, AgreeThoughTheyAreListedInAnotherOrder) {
  const std::string both = kSmall + "; " + kLarge;
  Scene scene = finished({"20x " + both, "20x " + kLarge + "; " + kSmall});
  EXPECT_EQ(scene.after(1s), "healthy");
  scene.job.ranks[0].operations.erase(scene.job.ranks[0].operations.begin());
  EXPECT_EQ(scene.after(1s), "healthy");
  EXPECT_EQ(finished({both, kLarge}).after(100ms), "healthy");
}

TEST(Replays, AgreeThoughSomeWereMissed) {
  const std::string steps = "sync" + in_a_loop(5, kLarge) + "sync" + in_a_loop(30, kSmall) + "sync";
  Scene scene = finished({steps, steps});
  std::vector<Operation>& listed = scene.job.ranks[0].operations;
  listed.erase(listed.begin() + 5, listed.begin() + 8);
  EXPECT_EQ(scene.after(1s), "healthy");
}

TEST(Replays, AreNotComparedWithARankWhoseReplaysAreNotAllSeen) {
  Scene scene = finished({"5x " + kSmall + "; AllReduce 4 f32", "5x AllReduce 4 f32; AllReduce 4 f32"});
  EXPECT_EQ(scene.after(1s).find("critical mismatch"), 0);
  for (const GapKind gap : {GapKind::replays, GapKind::some_replays}) {
    scene.job.ranks[1].gaps = {{gap, "a reason"}};
    EXPECT_EQ(scene.after(1s), "healthy");
  }
}

// These ranks are in NCCL with their first captured call.
Scene capturing(const std::string& ranks, const std::string& others) {
  Scene scene(4, ranks + ": AllReduce 8 f32 site=1\n" + others);
  for (Rank& rank : scene.job.ranks) {
    for (Operation& operation : rank.operations) {
      operation.gpu_observed = operation.graph_site == 0;
      operation.returned_at = operation.started_at = std::nullopt;
    }
  }
  return scene;
}

TEST(Capture, WaitsForTheRankThatHasNotCalled) {
  Scene scene = capturing("0,2", "1,3: block");
  scene.job.ranks[3].communicators[0].positions = {{.channel = {.graph_site = 2}}};
  scene.evidence(1).waits_for_gpu = true;
  EXPECT_EQ(scene.after(61s), "critical host_stuck 1");
  EXPECT_THAT(describe(*scene.verdict_after(61s)->operation), HasSubstr("as it is captured"));
  scene.evidence(1).own_io_bytes_per_second = 1e6;
  EXPECT_EQ(scene.after(299s), "info waiting 1");
}

TEST(Capture, DoesNotWaitForARankThatConnectsInAnEagerCall) {
  EXPECT_EQ(capturing("0,2", "1: block\n3: AllReduce 8 f32").after(61s), "critical host_stuck 1");
}

}  // namespace
}  // namespace ncclwatch::test
