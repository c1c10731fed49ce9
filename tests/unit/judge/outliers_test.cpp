#include <gmock/gmock.h>

#include "tests/unit/judge/scene.h"

// Who is to blame when ranks disagree, and for what.
namespace ncclwatch::test {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

const std::string kBarrier = "AllReduce 1 f32; sync";

// One forward and backward pass of FSDP: three launches a layer, and two more.
std::string pass(int layers) {
  return "AllGather 512 bf16; " + times(layers, "AllGather 128 bf16; sync") + "; " +
         times(layers, "AllGather 128 bf16; ReduceScatter 128 f32; sync") + "; ReduceScatter 512 f32";
}

std::string step(int layers, int passes) {
  return times(passes, pass(layers)) + "; " + kBarrier;
}

Scene collected(int ranks, const std::string& program, std::vector<std::vector<int>> communicators = {}) {
  Scene scene(ranks, program, std::move(communicators));
  scene.cut_history();
  return scene;
}

TEST(Outliers, ALoopRoundMoreOrFewerIsFoundInLongSteps) {
  for (const auto& [layers, passes, earlier_steps] : {std::tuple(32, 4, 6), {32, 4, 1}, {420, 8, 2}}) {
    for (const int more : {1, -1}) {
      SCOPED_TRACE(testing::Message() << layers << " " << earlier_steps << " " << more);
      const Scene scene =
          collected(2, "*: " + times(earlier_steps, step(layers, passes)) + "\n0: " + step(layers, passes) +
                           "\n1: " + step(layers, passes + more));
      EXPECT_EQ(scene.after(1s), "critical mismatch 1");
      const Words words = scene.words_after(1s);
      EXPECT_THAT(words.summary,
                  HasSubstr(std::string("rank 1 ran one round ") + (more > 0 ? "more" : "fewer") +
                            " than the others, in a loop of " + std::to_string(3 * layers + 2)));
      EXPECT_THAT(words.next_step, HasSubstr("equally often"));
    }
  }
}

TEST(Outliers, TheMajorityDecidesBetweenLoopsOfTwoLengths) {
  const auto last_is_shorter = [](int ranks) {
    return collected(ranks, "*: 3x " + step(32, 4) + "\n0: " + step(32, 4) + "\n1-7: " + step(32, 3));
  };
  EXPECT_EQ(last_is_shorter(4).after(1s), "critical mismatch 0");
  EXPECT_THAT(last_is_shorter(4).words_after(1s).summary, HasSubstr("rank 0 ran one round more"));
  EXPECT_EQ(last_is_shorter(3).after(1s), "critical mismatch 0");
}

TEST(Outliers, BothSidesAreNamedIfTheMajorityHasSkippedManyCalls) {
  const std::string vision = "AllGather 7 f32; AllGather 8 f32; AllGather 9 f32; ";
  const Scene scene(4, "*: 5x " + vision + "AllReduce 99 f32\n0: " + vision + "sync\n*: AllReduce 99 f32");
  EXPECT_EQ(scene.after(1s), "critical mismatch 0-3");
  EXPECT_THAT(scene.words_after(1s).proof, HasSubstr("the evidence conflicts"));
}

TEST(Outliers, AMajorityMayGoOnToSomethingNew) {
  const std::string until_then = "*: 8x AllReduce 4096 f32; " + kBarrier + "\n2: AllReduce 4096 f32\n*: ";
  for (const std::string next : {"AllGather 5 i64", "AllReduce 1 f32"}) {
    const Scene scene(3, until_then + next);
    EXPECT_EQ(scene.after(1s), "critical mismatch 2") << next;
  }
}

TEST(Outliers, ARoundThatOneRankOnlyBeginsIsItsFaultAndAWholeOneIsNot) {
  const std::string warm = "*: AllGather 3 i64\n*: 8x Broadcast 1024 f32 peer=0; AllReduce 4096 f32\n";
  const Scene begun(2, warm + "0: Broadcast 1024 f32 peer=0\n*: " + kBarrier);
  EXPECT_EQ(begun.after(1s), "critical mismatch 0");
  EXPECT_THAT(begun.words_after(1s).summary, HasSubstr("rank 0 made an extra call"));
  const Scene whole(2, warm + "0: Broadcast 1024 f32 peer=0; AllReduce 4096 f32\n*: " + kBarrier);
  EXPECT_EQ(whole.after(1s), "critical mismatch 1");
  EXPECT_THAT(whole.words_after(1s).summary, HasSubstr("rank 1 ran one round fewer"));
}

TEST(Outliers, ALoopThatVariesInLengthDecidesNoTie) {
  std::string program;
  for (const int passes : {3, 4, 3, 5, 4, 4, 3, 4, 5, 3}) program += "*: " + step(4, passes) + "\n";
  EXPECT_EQ(collected(2, program + "0: " + step(4, 3) + "\n1: " + step(4, 4)).after(1s),
            "critical mismatch 0-1");
}

TEST(Outliers, PaddingIsAdvisedOnlyForOneCallOfTwoSizes) {
  const auto advice = [](const std::string& odd) {
    return Scene(2, "*: 6x AllReduce 544 f32\n0: " + odd + "\n*: 2x AllReduce 544 f32")
        .words_after(1s)
        .next_step;
  };
  EXPECT_THAT(advice("AllReduce 500 f32"), HasSubstr("pad"));
  EXPECT_THAT(advice("AllReduce 1 f32"), Not(HasSubstr("pad")));
}

TEST(Outliers, OfACycleAreFoundInLongStepsToo) {
  const std::string end = "; AllReduce 1 f32 on=1; sync";
  const Scene scene = collected(2,
                                "*: 4x " + times(4, pass(32)) + end + "\n0: " + times(4, pass(32)) + end +
                                    "\n1: " + times(5, pass(32)) + end,
                                {{0, 1}});
  EXPECT_EQ(scene.after(61s), "critical deadlock 1");
  EXPECT_THAT(scene.words_after(61s).summary, HasSubstr("rank 1 ran one round more"));
}

TEST(Silent, KnowsAJobWithLongSteps) {
  Scene scene = collected(2, "*: 3x " + step(100, 1));
  EXPECT_EQ(scene.after(61s), "warning silent");
  EXPECT_EQ(collected(2, "*: " + step(100, 1)).after(61s), "healthy");
}

}  // namespace
}  // namespace ncclwatch::test
