#include <gmock/gmock.h>

#include "tests/unit/judge/scene.h"

// The step that a verdict gives.
namespace ncclwatch::test {
namespace {

const std::string kBuckets =
    "AllReduce 10 f32 at=1 in=reducer; AllReduce 20 f32 at=1 in=reducer; AllReduce 30 f32 at=1 in=reducer; "
    "sync";
const std::string kForward = "AllGather 64 f32 at=10 in=forward";
const std::string kBackward = "AllGather 64 f32 at=1 in=backward; ReduceScatter 64 f32 at=2 in=backward";
const std::string kClip = "AllReduce 1 f32 at=12 in=clipping; sync";
const std::string kLog = "AllGather 1 f32 at=20; sync";

std::string pass(int layers) {
  return times(layers, kForward) + "; " + times(layers, kBackward);
}

// Rank 0 waits in `last`, and rank 1 never comes.
Scene waiting_after(const std::string& program, const std::string& last) {
  Scene scene(2, program + "\n0: " + last);
  scene.cut_history();
  return scene;
}

// 0 stands for none.
std::uint64_t step_of(const Scene& scene) {
  return scene.verdict_after(61s).value().step.value_or(0);
}

// As if each rank had run so many steps before its log begins. `step` has the launches of one.
void prepend_steps(Scene& scene, std::uint64_t steps, const std::string& step) {
  const Scene alone(1, "0: " + step);
  for (const CallSite& once : alone.job.ranks[0].sites) {
    for (Rank& rank : scene.job.ranks)
      std::ranges::find(rank.sites, once.id, &CallSite::id)->launches += steps * once.launches;
  }
}

TEST(Steps, AreCountedByTheBucketsOfDdpWhoseFirstStepHasOne) {
  const std::string first = "*: AllReduce 60 f32 at=1 in=reducer\n";
  EXPECT_EQ(step_of(waiting_after(first + "*: 5x " + kBuckets, kBuckets)), 7);
  EXPECT_EQ(step_of(waiting_after("*: 6x " + kBuckets, kBuckets)), 7);
  EXPECT_EQ(step_of(waiting_after(first + "*: 5x " + kBuckets, kLog)), 6) << "a call between two steps";
  EXPECT_EQ(step_of(waiting_after(first + "*: 9x AllReduce 20 f32 at=1 in=reducer", kLog)), 0)
      << "equal buckets look like steps";
}

TEST(Steps, AreNotTheRoundsOfLoggingEveryFewSteps) {
  EXPECT_EQ(step_of(waiting_after("*: 25x " + times(4, kBuckets) + "; " + kLog, kBuckets)), 101);
  EXPECT_EQ(step_of(waiting_after("*: 25x " + times(4, pass(3)) + "; " + kLog, pass(3))), 101);
  const std::string by_hand = "AllReduce 8 f32 at=5; sync";
  EXPECT_EQ(step_of(waiting_after("*: 25x " + times(4, by_hand) + "; " + kLog, by_hand)), 0);
}

TEST(Steps, AreThoseOfTheOptimizerWhereItCommunicates) {
  const std::string step = times(4, pass(100)) + "; " + kClip;
  EXPECT_EQ(step_of(waiting_after("*: 5x " + step, kForward)), 6);
  EXPECT_EQ(
      step_of(waiting_after("*: 5x " + step + "\n*: " + pass(100) + "; " + times(100, kForward), kBackward)),
      6);
  EXPECT_EQ(step_of(waiting_after("*: 5x " + step, kLog)), 5);
}

TEST(Steps, StayExactAfterAMillion) {
  for (const std::string& step :
       {kBuckets, pass(5), pass(5) + "; " + kClip, std::string("AllReduce 8 f32 at=5")}) {
    Scene scene = waiting_after("*: 6x " + step, step);
    prepend_steps(scene, 1'000'000, step);
    EXPECT_EQ(step_of(scene), 1'000'007) << step;
  }
}

TEST(Steps, AreNotTheLayersOfTheFirstOrGuessedWithoutSites) {
  EXPECT_EQ(step_of(waiting_after("*: 30x " + kForward, kForward)), 0);
  EXPECT_EQ(step_of(waiting_after("*: 30x AllReduce 8 f32", "AllReduce 8 f32")), 0);
  EXPECT_EQ(step_of(waiting_after("*: Broadcast 8 f32 peer=0 at=5\n*: 30x AllReduce 8 f32 at=5",
                                  "AllReduce 8 f32 at=5")),
            0)
      << "the site has served for something else";
}

}  // namespace
}  // namespace ncclwatch::test
