#include <gmock/gmock.h>

#include <random>

#include "lib/base/text.h"
#include "lib/perf/straggler.h"
#include "lib/perf/words.h"
#include "tests/unit/perf/timed_job.h"

namespace ncclwatch::test {
namespace {

using model::OpType;
using perf::Side;
using testing::ElementsAre;
using testing::HasSubstr;
using Acts = std::vector<Act>;

std::string found_in(const perf::Summary& summary) {
  const std::string kind(model::name_of(summary.conclusion.kind));
  return summary.conclusion.ranks.empty() ? kind : kind + " " + format_ranges(summary.conclusion.ranks);
}

// The true cost is the time that the job saves without its delay.
perf::Conclusion expect_found(const TimedJob& slow, const TimedJob& cured, const std::string& expected) {
  const perf::Summary summary = slow.summary();
  EXPECT_EQ(found_in(summary), expected);
  const double cost = 1 - perf::seconds(cured.length()) / perf::seconds(slow.length());
  EXPECT_NEAR(share_of(summary, summary.conclusion.cost), cost, cost / 5);
  EXPECT_EQ(found_in(cured.summary()), "none");
  return summary.conclusion;
}

// Its gradients, and then its loss.
TimedJob training(Duration host, Duration gpu) {
  return {.acts = [=](int rank, int /*step*/) {
    return Acts{{.host = 5ms + (rank == 3 ? host : 0s), .gpu = 60ms + (rank == 3 ? gpu : 0s), .line = 1},
                {.gpu = 10ms, .line = 2, .bytes = 4}};
  }};
}

TEST(SlowRank, IsNamedWithItsSideAndItsLines) {
  for (const bool is_gpu : {false, true}) {
    const auto found =
        expect_found(is_gpu ? training(0s, 30ms) : training(30ms, 0s), training(0s, 0s), "slow_rank 3");
    EXPECT_EQ(found.side, is_gpu ? Side::gpu : Side::host);
    EXPECT_EQ(found.after, "train.py:2");
    EXPECT_EQ(found.line, "train.py:1");
    EXPECT_THAT(found.nodes, ElementsAre("gpu-1"));
  }
}

TEST(SlowRank, HasALateGpuIfItsHostRunsAhead) {
  TimedJob job = training(0s, 30ms);
  job.runs_ahead = true;
  EXPECT_EQ(job.summary().conclusion.side, Side::gpu);
}

TEST(SlowRank, IsFoundInReplaysWhoseHostMayBeOutOfSight) {
  TimedJob job = training(0s, 30ms);
  job.is_replayed = true;
  EXPECT_EQ(expect_found(job, training(0s, 0s), "slow_rank 3").side, Side::gpu);
  job.runs_ahead = true;
  EXPECT_EQ(expect_found(job, training(0s, 0s), "slow_rank 3").side, Side::unknown);
}

TEST(SlowRank, MustCostATenth) {
  EXPECT_EQ(found_in(training(6ms, 0s).summary()), "none");
  EXPECT_EQ(found_in(training(11ms, 0s).summary()), "slow_rank 3");
}

TEST(SlowRank, IsNotOneThatPassesTheDelayOn) {
  const auto mesh = [](Duration delay) {
    return TimedJob{.groups = {{0, 1}, {2, 3}, {0, 2}, {1, 3}}, .acts = [delay](int rank, int /*step*/) {
                      return Acts{{.gpu = 40ms + (rank == 0 ? delay : 0s), .line = 1, .group = 1 + rank / 2},
                                  {.gpu = 10ms, .line = 2, .group = 3 + rank % 2}};
                    }};
  };
  expect_found(mesh(40ms), mesh(0s), "slow_rank 0");
}

TEST(SlowRank, MayCallFromAnotherBranch) {
  const auto logging = [](Duration delay) {
    return TimedJob{.acts = [delay](int rank, int /*step*/) {
      return Acts{{.host = rank == 0 ? delay : 0s, .gpu = 50ms, .line = rank == 0 ? 7 : 1}};
    }};
  };
  EXPECT_EQ(expect_found(logging(25ms), logging(0s), "slow_rank 0").line, "train.py:7");
}

TEST(SlowRank, IsNotOneWithOtherWorkNorOneThatPausedOnce) {
  const TimedJob evaluated{.groups = {{0, 1, 2}}, .acts = [](int rank, int step) {
                             Acts acts;
                             if (rank != 3) acts.push_back({.gpu = 30ms, .group = 1, .transfer = 30ms});
                             if (step % 10 == 9) acts.push_back({.gpu = rank == 3 ? 590ms : 0s, .line = 2});
                             return acts;
                           }};
  EXPECT_EQ(found_in(evaluated.summary()), "none");
  const TimedJob saved{.acts = [](int rank, int step) {
    return Acts{{.host = rank == 0 && step == 50 ? 8s : 0s, .gpu = 50ms}};
  }};
  EXPECT_EQ(found_in(saved.summary()), "undecided 0");
  EXPECT_THAT(lines_of(saved.summary(), {}),
              ElementsAre(HasSubstr("waited 8.0 s for rank 0"), testing::_, HasSubstr("a pause of 8.0 s")));
  EXPECT_NEAR(perf::seconds(saved.summary().step), 0.05, 0.002);
}

TEST(SlowRank, IsOneThatSavesOftenAndIsNotHiddenByAPauseOfAll) {
  const auto saving = [](int steps) {
    return TimedJob{.steps = steps, .acts = [](int rank, int step) {
                      return Acts{{.host = rank == 0 && step % 40 == 39 ? 2s : 0s, .gpu = 100ms}};
                    }};
  };
  EXPECT_EQ(found_in(saving(100).summary()), "undecided 0");
  EXPECT_EQ(found_in(saving(200).summary()), "slow_rank 0");
  const TimedJob resting{.steps = 25, .acts = [](int rank, int step) {
                           return Acts{{.host = step == 12 ? 16s : 0s, .gpu = rank == 2 ? 200ms : 100ms}};
                         }};
  EXPECT_EQ(found_in(resting.summary()), "slow_rank 2");
  EXPECT_NEAR(perf::seconds(resting.summary().step), 0.2, 0.01);
}

TEST(SlowRank, IsNotLateByLessThanAPollInEachStep) {
  const TimedJob tight{.steps = 4000, .acts = [](int rank, int /*step*/) {
                         return Acts{{.gpu = rank == 0 ? 700us : 200us, .transfer = 100us}};
                       }};
  EXPECT_EQ(found_in(tight.summary()), "none");
}

TEST(SlowRank, IsNotAReceiverThatKeepsNobodyWaiting) {
  const auto pair = [](int late) {
    return TimedJob{.ranks = 2, .acts = [late](int rank, int /*step*/) {
                      return Acts{{.host = rank == late ? 100ms : 50ms,
                                   .type = rank == 0 ? OpType::Send : OpType::Recv,
                                   .peer = 1 - rank}};
                    }};
  };
  EXPECT_EQ(found_in(pair(0).summary()), "slow_stage 0");
  EXPECT_EQ(found_in(pair(1).summary()), "none");
}

// Two pipelines of four stages, which run all forward passes and then all backward ones.
TimedJob pipelines(int microbatches, const std::function<Duration(int rank)>& pass) {
  return {.ranks = 8,
          .steps = 20,
          .groups = {{0, 4}, {1, 5}, {2, 6}, {3, 7}},
          .acts = [=](int rank, int /*step*/) {
            const int stage = rank % 4;
            Acts acts;
            Duration work{};
            const auto call = [&](Act act) {
              act.gpu = std::exchange(work, 0s);
              acts.push_back(act);
            };
            for (const int way : {1, -1}) {
              for (int batch = 0; batch < microbatches; ++batch) {
                if (stage != (way > 0 ? 0 : 3))
                  call({.line = 2 + way, .type = OpType::Recv, .peer = rank - way});
                work += pass(rank);
                if (stage != (way > 0 ? 3 : 0))
                  call({.line = 3 + way, .type = OpType::Send, .peer = rank + way});
              }
            }
            call({.line = 5, .group = 1 + stage, .bytes = 64 << 20});
            call({.line = 6, .bytes = 4});
            return acts;
          }};
}

TEST(Pipeline, HasASlowStageOrASlowRankAndItsBubbleIsNeither) {
  const auto even = [](int /*rank*/) { return 20ms; };
  expect_found(pipelines(8, [](int rank) { return rank % 4 == 3 ? 30ms : 20ms; }), pipelines(8, even),
               "slow_stage 3,7");
  expect_found(pipelines(8, [](int rank) { return rank % 4 == 1 ? 30ms : 20ms; }), pipelines(8, even),
               "slow_stage 1,5");
  expect_found(pipelines(8, [](int rank) { return rank == 6 ? 40ms : 20ms; }), pipelines(8, even),
               "slow_rank 6");
  for (const int microbatches : {1, 2, 32})
    EXPECT_EQ(found_in(pipelines(microbatches, even).summary()), "none");
}

// What a daemon would say each second.
std::vector<std::string> findings_of(TimedJob job) {
  job.ranks_per_node = job.ranks;
  const model::Job node = job.nodes().front();
  const Time origin = node.ranks[0].operations[0].entered_at;
  perf::Meter meter;
  std::vector<std::string> findings;
  for (Duration time = 0s, end = job.length(); time < end; time += 1s) {
    meter.follow(snapshot_of(node, origin + time - 1s, origin + time));
    const perf::Timings timings = meter.timings("gpu-0");
    if (const auto summary = perf::summarize({&timings, 1}, node.info, Time()))
      findings.push_back(found_in(*summary));
    if (meter.is_due()) meter.turn();
  }
  return findings;
}

TEST(Pipeline, WithLongStepsNamesASlowStageAndAtNoMomentAnEvenOne) {
  using testing::AnyOf;
  using testing::Each;
  for (const int microbatches : {2, 8, 24}) {
    for (const Duration pass : {170ms, 500ms}) {
      SCOPED_TRACE(std::to_string(microbatches) + " passes of " + approximate(pass));
      const auto even = findings_of(pipelines(microbatches, [pass](int /*rank*/) { return pass; }));
      EXPECT_THAT(even, Each(AnyOf("none", "undecided")));
      EXPECT_EQ(even.back(), "none");
      if (microbatches == 2) continue;
      const auto slow = findings_of(
          pipelines(microbatches, [pass](int rank) { return rank % 4 == 3 ? pass * 13 / 10 : pass; }));
      EXPECT_THAT(std::vector(slow.begin() + std::ssize(slow) / 2, slow.end()), Each("slow_stage 3,7"));
    }
  }
}

TimedJob alternating(Duration late, Duration early, int line_of_odd_steps) {
  return {
      .ranks = 2, .ranks_per_node = 1, .acts = [=](int rank, int step) {
        return Acts{{.host = step % 2 == rank ? late : early, .line = step % 2 == 1 ? line_of_odd_steps : 1}};
      }};
}

TEST(Turns, AreFoundAtOneLineOrTwoAndInReplays) {
  for (const int line : {1, 2}) {
    TimedJob job = alternating(100ms, 20ms, line);
    expect_found(job, alternating(60ms, 60ms, line), "turns 0-1");
    job.is_replayed = true;
    expect_found(job, alternating(60ms, 60ms, line), "turns 0-1");
  }
}

TEST(Turns, ComeOfUnevenInputsThoughOnlyTheFirstBucketWaits) {
  const auto batches = [](int spread, unsigned seed) {
    return TimedJob{.ranks = 32, .ranks_per_node = 8, .steps = 60, .acts = [=](int rank, int step) {
                      std::mt19937 random(seed * 100'000 + rank * 1000 + step);
                      Acts acts(12, {.gpu = 3ms, .bytes = 25 << 20, .transfer = 2ms});
                      acts.front().gpu = 200ms + 1ms * std::uniform_int_distribution(-spread, spread)(random);
                      return acts;
                    }};
  };
  for (unsigned seed = 0; seed < 5; ++seed) expect_found(batches(120, seed), batches(0, seed), "turns 0-31");
}

TEST(Turns, AreNotThePollersErrorsNorTransfersThatVary) {
  for (const bool has_timing : {true, false}) {
    const TimedJob busy{.ranks = 16,
                        .steps = 2000,
                        .acts = [](int, int) { return Acts{{.gpu = 700us, .transfer = 900us}}; },
                        .has_timing = has_timing};
    EXPECT_EQ(found_in(busy.summary()), "none");
    EXPECT_LT(share_of(busy.summary(), busy.summary().waiting), 0.05);
  }
  const TimedJob jittery{.steps = 400, .acts = [](int /*rank*/, int step) {
                           return Acts{{.gpu = 10ms, .transfer = step % 20 == 0 ? 200ms : 1ms}};
                         }};
  EXPECT_EQ(found_in(jittery.summary()), "none");
}

TimedJob mesh_with_slow(const std::vector<int>& slow_groups) {
  return {
      .ranks_per_node = 1, .groups = {{0, 1}, {2, 3}, {0, 2}, {1, 3}}, .acts = [=](int rank, int /*step*/) {
        Acts acts{{.gpu = 40ms, .group = 1 + rank / 2},
                  {.gpu = 40ms, .group = 3 + rank % 2},
                  {.line = 2, .bytes = 4}};
        for (Act& act : acts) {
          if (act.group != 0) act.transfer = std::ranges::count(slow_groups, act.group) > 0 ? 45ms : 5ms;
        }
        return acts;
      }};
}

TEST(SlowTransfers, NameTheirGroupOrTheNodeThatSeveralShare) {
  EXPECT_NEAR(expect_found(mesh_with_slow({2}), mesh_with_slow({}), "slow_group 2-3").slowdown, 9, 1);
  const perf::Summary summary = mesh_with_slow({2, 4}).summary();
  EXPECT_EQ(summary.conclusion.kind, perf::Kind::slow_node);
  EXPECT_THAT(summary.conclusion.nodes, ElementsAre("gpu-3"));
  const double cost =
      1 - perf::seconds(mesh_with_slow({}).length()) / perf::seconds(mesh_with_slow({2, 4}).length());
  EXPECT_NEAR(share_of(summary, summary.conclusion.cost), cost, cost / 5);
  EXPECT_EQ(found_in(mesh_with_slow({1, 2, 3, 4}).summary()), "none");
}

TEST(SlowTransfers, CostAlsoTheTimeByWhichTheirMembersFinishApart) {
  const auto pairs = [](Duration early, Duration late) {
    return TimedJob{.groups = {{0, 1}, {2, 3}}, .acts = [=](int rank, int step) {
                      const Duration slow = (rank + step) % 2 == 0 ? early : late;
                      return Acts{{.gpu = 40ms, .group = 1 + rank / 2, .transfer = rank < 2 ? 2ms : slow}};
                    }};
  };
  expect_found(pairs(35ms, 45ms), pairs(2ms, 2ms), "slow_group 2-3");
}

TEST(Conclusion, SaysWhatItDidNotSeeAndIsNotDrawnForAServer) {
  const std::vector<perf::Timings> nodes = training(30ms, 0s).timings();
  const model::JobInfo job{.world_size = 4};
  const perf::SummaryPtr partial = perf::summarize({nodes.data(), 1}, job, Time());
  EXPECT_EQ(found_in(*partial), "none");
  EXPECT_THAT(lines_of(*partial, job)[0], HasSubstr("only 2 of 4 ranks"));
  EXPECT_EQ(found_in(*perf::summarize(nodes, {.world_size = 4, .server = true}, Time())), "none");
}

TEST(Straggler, IsALateRankOnItsOwnNodeWhileTheJobRuns) {
  const TimedJob job = training(30ms, 0s);
  const perf::Summary summary = job.summary();
  const std::vector<model::Job> nodes = job.nodes();
  const Time now = nodes[1].ranks[1].last_progress_at;
  const auto found = straggler_in(summary, nodes[1], {}, now);
  ASSERT_TRUE(found);
  EXPECT_THAT(found->culprits(), ElementsAre(3));
  EXPECT_EQ(found->operation.value().site, 1);
  EXPECT_FALSE(straggler_in(summary, nodes[0], {}, now));
  EXPECT_FALSE(straggler_in(summary, nodes[1], {}, now + 1min));
  EXPECT_FALSE(straggler_in(training(11ms, 0s).summary(), nodes[1], {}, now));
  const TimedJob turns = alternating(100ms, 20ms, 1);
  EXPECT_FALSE(straggler_in(turns.summary(), turns.nodes()[0], {}, now));
}

}  // namespace
}  // namespace ncclwatch::test
