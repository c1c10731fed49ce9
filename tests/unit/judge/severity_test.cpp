#include <gmock/gmock.h>

#include "tests/unit/judge/scene.h"

// How long each kind of wait is put up with. The timers are 10 s and 60 s, so the ceiling is 300 s.
namespace ncclwatch::test {
namespace {

const std::string kWarm = "*: 4x AllReduce 1024 f32; sync\n";

TEST(Timers, ARankThatCannotBeReadIsUnknownAndPagesOnlyAtMaxWait) {
  for (const GapKind gap : {GapKind::process_state, GapKind::io_counters}) {
    Scene scene = waiting_for_rank_1();
    const RankEvidence unread{.gaps = {{gap, "permission denied"}}};
    scene.evidence(0) = unread;
    EXPECT_EQ(scene.after(61s), "critical host_stuck 1") << "a waiter need not be read";
    scene.evidence(1) = unread;
    EXPECT_EQ(scene.after(12s), "warning unknown 1");
    EXPECT_EQ(scene.after(29min), "warning unknown 1");
    EXPECT_EQ(scene.after(31min), "critical unknown 1");
    EXPECT_THAT(scene.words_after(12s).proof, testing::HasSubstr("permission denied"));
  }
}

TEST(Timers, WarnThenPage) {
  const Scene scene = waiting_for_rank_1();
  EXPECT_EQ(scene.after(9s), "healthy");
  EXPECT_EQ(scene.after(11s), "warning host_stuck 1");
  EXPECT_EQ(scene.after(59s), "warning host_stuck 1");
  EXPECT_EQ(scene.after(61s), "critical host_stuck 1");
}

TEST(Timers, AJobMaySetItsOwn) {
  Scene scene = waiting_for_rank_1();
  scene.job.info.page_after = 10min;
  EXPECT_EQ(scene.after(9min), "warning host_stuck 1");
  scene.job.info.page_after = 2s;
  EXPECT_EQ(scene.after(3s), "critical host_stuck 1");
}

TEST(Timers, StretchToThreeTimesARecoveredWaitButNotPastTheCeiling) {
  Scene scene = waiting_for_rank_1();
  scene.history.longest_recovered_wait = 40s;
  EXPECT_EQ(scene.after(119s), "warning host_stuck 1");
  EXPECT_EQ(scene.after(121s), "critical host_stuck 1");
  scene.history.longest_recovered_wait = 1h;
  EXPECT_EQ(scene.after(301s), "critical host_stuck 1");
}

TEST(Timers, RestartWhenTheAwaitedRanksExcuseEnds) {
  Scene scene = waiting_for_rank_1();
  scene.history.signs = {{1, scene.stopped_at + 1h, scene.stopped_at + 1h}};
  EXPECT_EQ(scene.after(1h + 9s), "info waiting 1");
  EXPECT_EQ(scene.after(1h + 11s), "warning host_stuck 1");
  scene.history.signs[0].rank = 0;
  EXPECT_EQ(scene.after(1h + 9s), "critical host_stuck 1");
}

TEST(Timers, DoNotCountTimeThatAnOperationSpentInTheQueue) {
  const Scene scene(2, "0: 3x AllReduce 8 f32\n1: 2x sleep 9s; AllReduce 8 f32");
  EXPECT_EQ(scene.after(9s), "healthy");
  EXPECT_EQ(scene.after(11s), "warning host_stuck 1");
}

TEST(Timers, StartAfreshWhenTheLastMemberArrives) {
  for (const std::string operation : {"AllGather 8 f32", "Init", "Destroy"}) {
    Scene scene(2, "1: sleep 1h\n*: " + operation);
    // Rank 1 is through, and rank 0 is not yet seen to be.
    Rank& waiter = scene.job.ranks[0];
    waiter.operations[0].completed_at.reset();
    if (lane_of(waiter.operations[0].type) == Lane::host_call) waiter.operations[0].returned_at.reset();
    waiter.communicators[0].positions[0].completed = 0;
    EXPECT_EQ(scene.after(1s), "healthy") << operation;
    EXPECT_THAT(scene.after(61s), testing::StartsWith("critical")) << operation;
  }
}

TEST(Timers, RunForABroadcastsReceiversOnlyOnceItsRootHasCome) {
  const Scene scene(
      3, "2: block\n0: sleep 1h\n0,1: Broadcast 9999999 f32 peer=0\n1: Broadcast 9999999 f32 peer=0");
  EXPECT_THAT(scene.after(1s), testing::Not(testing::HasSubstr("stuck")));
  EXPECT_EQ(scene.after(61s), "critical host_stuck 2");
}

TEST(Timers, WaitALittleForEvidenceAndThenDoWithout) {
  Scene scene = waiting_for_rank_1();
  scene.job.ranks[1].evidence.reset();
  EXPECT_EQ(scene.after(11s), "healthy");
  EXPECT_EQ(scene.after(12s), "warning host_stuck 1");
  EXPECT_THAT(scene.words_after(12s).proof, testing::HasSubstr("not observed"));
}

TEST(Timers, PageOnlyOnceReadingTheAwaitedRankHasBeenTried) {
  Scene scene = waiting_for_rank_1();
  scene.job.ranks[1].evidence.reset();
  EXPECT_EQ(scene.after(61s), "warning host_stuck 1");
  EXPECT_EQ(scene.after(1h), "warning host_stuck 1");
}

TEST(Evidence, IsWantedOnlyOnceAJobIsHeldUp) {
  const Scene scene = waiting_for_rank_1();
  EXPECT_FALSE(judge::evidence_wanted_since(scene.job, Policy(), scene.stopped_at + 3s));
  EXPECT_TRUE(judge::evidence_wanted_since(scene.job, Policy(), scene.stopped_at + 5s));
}

TEST(Unknown, NamesTheRanksThatCannotBeSeenAndPagesOnlyAtMaxWait) {
  Scene scene = waiting_for_rank_1();
  scene.job.ranks.erase(scene.job.ranks.begin() + 1);
  EXPECT_EQ(scene.after(29min), "warning unknown");
  EXPECT_EQ(scene.after(31min), "critical unknown");
  EXPECT_THAT(scene.verdict_after(11s)->missing_ranks, testing::ElementsAre(1));
}

TEST(Unknown, ARankWhoseAgentIsBlindIsNotBlamed) {
  Scene scene = waiting_for_rank_1();
  scene.job.ranks[1].gaps = {{GapKind::replays, "no marker kernel"}};
  EXPECT_EQ(scene.after(61s), "critical host_stuck 1");
  scene.job.ranks[1].gaps = {{GapKind::all_calls, "switched off"}};
  EXPECT_EQ(scene.after(61s), "warning unknown");
}

TEST(Unknown, NorIsASuspendedOneThatMayBeInTheSameInit) {
  Scene world(3, "1: block\n0,2: Init");
  world.suspend_agent(2);
  EXPECT_EQ(world.after(61s), "critical init_stuck 1");
  world.suspend_agent(1);
  EXPECT_EQ(world.after(61s), "warning unknown");
  EXPECT_FALSE(world.verdict_after(61s)->blames<blame::Elsewhere>());

  Scene subgroup(4, "0,1: Init on=1\n2: block\n3: AllReduce 8 f32", {{0, 1, 2}});
  subgroup.suspend_agent(2);
  EXPECT_EQ(subgroup.after(61s), "warning unknown");
}

TEST(Unknown, NorOneThatLeftAfterTheCulprit) {
  Scene scene(3, "1: exit\n2: sleep 5s; exit\n0: Init");
  EXPECT_EQ(scene.after(1s), "critical rank_gone 1-2");
  scene.suspend_agent(2);
  EXPECT_EQ(scene.after(1s), "critical rank_gone 1");
}

TEST(Unknown, AJobWhoseAgentsHaveSwitchedOffIsNotSilent) {
  Scene scene(2, "*: 9x AllReduce 8 f32; sync\n*: block");
  EXPECT_EQ(scene.after(1h), "warning silent");
  for (Rank& rank : scene.job.ranks) rank.gaps = {{GapKind::all_calls, "switched off"}};
  EXPECT_EQ(scene.after(1h), "healthy");
}

TEST(Unknown, NorIsItStuckInTheLastCallThatTheySaw) {
  Scene scene = stalled_transport(2, "sync", "Init");
  EXPECT_EQ(scene.after(61s), "critical init_stuck");
  for (Rank& rank : scene.job.ranks) rank.gaps = {{GapKind::all_calls, "switched off"}};
  EXPECT_EQ(scene.after(1h), "healthy");
}

TEST(Unknown, NorIsOneWhoseMarkerFailed) {
  Scene scene = stalled_transport(2, "sync", "AllReduce 8 f32");
  scene.job.ranks[1].operations[0].gpu_observed = false;
  EXPECT_EQ(scene.after(61s), "critical transport_stuck");
}

TEST(Unknown, YieldsToARankThatIsSeenAtWork) {
  Scene scene(4, "0: AllReduce 8 f32\n2: AllReduce 8 f32 on=1", {{2, 3}});
  scene.job.ranks.pop_back();
  scene.evidence(1).computing = true;
  EXPECT_EQ(scene.after(299s), "info waiting 1");
  EXPECT_EQ(scene.after(1h), "critical overdue 1");
}

TEST(Unknown, StalePollersAreNeitherHealthyNorProofOfAStall) {
  Scene scene = stalled_transport(2, "sync", "AllReduce 8 f32");
  for (Rank& rank : scene.job.ranks) rank.observed_at = scene.stopped_at;
  EXPECT_EQ(scene.after(61s), "warning unknown");
}

TEST(Silent, IsARegularJobThatStoppedWithNobodyAtWork) {
  Scene scene(2, kWarm);
  EXPECT_EQ(scene.after(59s), "healthy");
  EXPECT_EQ(scene.after(24h), "warning silent");
  scene.evidence(0).io_bytes_per_second = 1e6;
  EXPECT_EQ(scene.after(24h), "healthy");
}

TEST(Silent, IsNeverAServerOrAJobWithNoRoutine) {
  Scene server(2, kWarm);
  server.job.info.server = true;
  EXPECT_EQ(server.after(24h), "healthy");
  EXPECT_EQ(Scene(2, "*: AllReduce 8 f32").after(24h), "healthy");
}

}  // namespace
}  // namespace ncclwatch::test
