#include <gmock/gmock.h>

#include "daemon/oncall/action_rules.h"
#include "tests/unit/store/incidents.h"

namespace ncclwatch::test {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

TEST_F(Incidents, OneStallIsOneIncidentThatOpensEscalatesAndResolves) {
  EXPECT_THAT(watch(Scene(3, kRank1Late), 70s),
              ElementsAre("warning host_stuck 1, alert", "critical host_stuck 1, alert"));
  EXPECT_THAT(watch(recovered(), 2s), ElementsAre("resolved"));
  EXPECT_EQ(ids.size(), 1);
  EXPECT_EQ(conclusion(last->verdict), "critical host_stuck 1");
  EXPECT_EQ(last->ranks[0].operations.size(), 5) << "the dump keeps the state of the stall";
  EXPECT_THAT(node->open, IsEmpty());
}

TEST_F(Incidents, ARankThatDiesKeepsItsStackUnlessItHadMovedOn) {
  for (const bool moves_on : {false, true}) {
    node = std::make_unique<Node>();
    elapsed = {};
    Scene scene(3, kRank1Late);
    Rank& culprit = scene.job.ranks[1];
    culprit.evidence->sampled_at = scene.stopped_at + 1s;
    culprit.evidence->stacks = {
        {culprit.pid, culprit.pid, {{"read", "libc.so.6"}}, {{"train.py", 88, "load"}}}};
    watch(scene, 62s);
    // While it dies, one half can be read for longer than the other.
    culprit.evidence->stacks[0].native.clear();
    watch(scene, 2s);
    if (moves_on) culprit.operations.back().entered_at = scene.stopped_at + elapsed;
    culprit.exited_at = scene.stopped_at + elapsed;
    culprit.evidence = {.sampled_at = *culprit.exited_at, .exit = ExitEvidence{.signal = 9}};
    watch(scene, 3s);

    EXPECT_EQ(last->verdict.kind, Kind::rank_gone);
    const RankEvidence& stored = last->ranks[1].evidence.value();
    EXPECT_EQ(stored.exit.value().signal, 9);
    ASSERT_EQ(stored.stacks.size(), moves_on ? 0 : 1);
    if (moves_on) continue;
    EXPECT_THAT(to_strings(stored.stacks[0].native), ElementsAre("read (libc.so.6)"));
    EXPECT_THAT(to_strings(stored.stacks[0].python), ElementsAre("train.py:88 load"));
  }
}

TEST_F(Incidents, AShortWaitIsNoIncident) {
  EXPECT_THAT(watch(Scene(3, kRank1Late), 9s), IsEmpty());
  EXPECT_THAT(watch(recovered(), 100s), IsEmpty());
}

TEST_F(Incidents, OneOddSnapshotRaisesNoAlarm) {
  watch(recovered(), 1h, 5s);
  EXPECT_THAT(watch(Scene(3, kRank1Late), 200ms), IsEmpty());
  EXPECT_THAT(watch(recovered(), 1s), IsEmpty());
  EXPECT_THAT(watch(Scene(3, kRank1Late), 500ms), ElementsAre("critical host_stuck 1, alert"));
}

TEST_F(Incidents, AlertsForARankThatLeftAreHeld) {
  const Scene scene(3, kRank1Late + "1: exit");
  EXPECT_THAT(watch(scene, 45s), ElementsAre("critical rank_gone 1"));
  EXPECT_THAT(watch(scene, 2s), ElementsAre("critical rank_gone 1, alert"));
}

TEST_F(Incidents, AndDroppedIfTheLauncherEndsTheJob) {
  watch(Scene(3, kRank1Late + "1: exit"), 30s);
  EXPECT_THAT(watch(Scene(3, kRank1Late + "*: exit"), 100ms), ElementsAre("resolved"));
  EXPECT_FALSE(last->alerted_at);
}

TEST_F(Incidents, AVictimThatTimesOutDoesNotTakeTheBlame) {
  watch(Scene(3, kRank1Late), 61s);
  EXPECT_THAT(watch(Scene(3, kRank1Late + "0: exit"), 10s), IsEmpty());
  EXPECT_THAT(watch(Scene(3, kRank1Late + "1: exit"), 10s), ElementsAre("critical rank_gone 1, alert"));
}

TEST_F(Incidents, NorDoesOneThatIsKilledAfterThePageWhateverItsKind) {
  Scene with_error = stalled_transport(3, "sync", "AllReduce 8 f32");
  with_error.job.ranks[0].communicators[0].error = 6;
  for (Scene scene :
       {stalled_transport(3, "sync", "AllReduce 8 f32"), with_error,
        Scene(2, "0: Recv 8 f32 peer=1; Send 8 f32 peer=1\n1: Recv 8 f32 peer=0; Send 8 f32 peer=0")}) {
    node = std::make_unique<Node>();
    elapsed = 0s;
    watch(scene, 70s);
    ASSERT_EQ(last->severity, Severity::critical);
    scene.job.ranks[1].exited_at = scene.stopped_at + elapsed;
    EXPECT_THAT(watch(scene, 100s), IsEmpty());
  }
}

TEST_F(Incidents, ADeathThatIsNoticedJustAfterItsErrorTakesTheBlame) {
  Scene scene(3, kRank1Late);
  watch(scene, 2s);
  scene.job.ranks[0].communicators[0].error = 6;
  EXPECT_THAT(watch(scene, 500ms), ElementsAre("critical transport_stuck"));
  scene.job.ranks[1].exited_at = scene.stopped_at + elapsed;
  EXPECT_THAT(watch(scene, 50s), ElementsAre("critical rank_gone 1", "critical rank_gone 1, alert"));
  EXPECT_EQ(ids.size(), 1);
}

TEST_F(Incidents, ARemoteErrorDoesNotClearAPagedCulprit) {
  Scene scene(3, kRank1Late);
  watch(scene, 61s);
  scene.job.ranks[0].communicators[0].error = 6;
  EXPECT_THAT(watch(scene, 10s), IsEmpty());
}

TEST_F(Incidents, NorDoesItSilenceThePageForAWarning) {
  watch(Scene(3, kRank1Late), 20s);
  EXPECT_THAT(watch(Scene(3, kRank1Late + "0: exit"), 50s), ElementsAre("critical host_stuck 1, alert"));
}

TEST_F(Incidents, ButARankThatDiesWithoutWaitingIsProof) {
  const std::vector<std::vector<int>> pair{{0, 2}};
  watch(Scene(4, "0: AllReduce 8 f32 on=1", pair), 20s);
  EXPECT_THAT(watch(Scene(4, "0: AllReduce 8 f32 on=1\n1: AllReduce 8 f32\n3: exit", pair), 1s),
              ElementsAre("critical rank_gone 3"));
}

TEST_F(Incidents, AHangAfterAMismatchThatDidNotHangIsANewIncident) {
  watch(Scene(3, kWarm + "1: AllReduce 1024 f32 op=max\n0,2: AllReduce 1024 f32"), 100ms);
  EXPECT_THAT(watch(Scene(3, kRank1Late), 11s), ElementsAre("resolved", "warning host_stuck 1, alert"));
}

TEST_F(Incidents, AMismatchThatFinishesIsActedOnOnceALaterOneHangs) {
  const std::string first = kWarm + "1: AllReduce 8 f32 op=max; sync\n0,2: AllReduce 8 f32; sync\n";
  const Scene scene(3, first + "1: AllReduce 64 f32\n0,2: AllReduce 128 f32");
  const auto warrants_action = [&] { return oncall::warrants_action(*last); };
  watch(scene, 59s);
  EXPECT_FALSE(warrants_action());
  watch(scene, 20s);
  EXPECT_TRUE(warrants_action());
  EXPECT_EQ(last->verdict.operation->seq, 5);
  EXPECT_EQ(ids.size(), 1);
}

TEST_F(Incidents, ALeaderDoesNotReopenAnIncidentWhoseRanksHereHaveEnded) {
  watch(Scene(3, kRank1Late), 61s);
  const RulingPtr leaders = last;
  const Scene ended(3, kRank1Late + "*: exit");
  EXPECT_THAT(watch(ended, 100ms), ElementsAre("resolved"));
  const Snapshot snapshot{"node", ended.stopped_at + elapsed, {}, {ended.job_after(elapsed)}};
  const Job& job = snapshot.jobs.front();
  EXPECT_EQ(node->judge.follow({job, Policy(), snapshot.taken_at}, std::nullopt, leaders), nullptr);
}

TEST_F(Incidents, AMismatchThatScrollsAwayOutlastsAScrape) {
  const Scene scene(3, kWarm + "1: AllReduce 1024 f32 op=max\n0,2: AllReduce 1024 f32");
  EXPECT_THAT(watch(scene, 100ms), ElementsAre("critical mismatch 1, alert"));
  EXPECT_THAT(watch(recovered(), 59s), IsEmpty());
  EXPECT_THAT(watch(recovered(), 2s), ElementsAre("resolved"));
}

TEST_F(Incidents, AnOldIncidentIsRefreshedSoonAfterARestartAndWhenHastened) {
  const Scene scene(3, kRank1Late);
  const auto staleness = [&] { return scene.stopped_at + elapsed - last->captured_at; };
  watch(scene, 1h, 5s);
  watch(scene, 2s);
  ASSERT_GT(staleness(), 1s);
  node->recorder.hasten("key", scene.stopped_at + elapsed);
  watch(scene, 1s);
  EXPECT_LT(staleness(), 1s);
  restart(scene, 2s);
  watch(scene, 100ms);
  EXPECT_EQ(staleness(), 0s);
}

TEST_F(Incidents, AStragglerMustLastAWholeWindow) {
  const Verdict late{.kind = Kind::straggler,
                     .blame = blame::Ranks{{1}},
                     .cause = cause::Straggler{20, 1s, 20s, 20s},
                     .operation = recovered().job.ranks[1].operations.back(),
                     .since = recovered().stopped_at - 20s};
  straggler = late;
  EXPECT_THAT(watch(recovered(), 55s), IsEmpty());
  straggler.reset();
  EXPECT_THAT(watch(recovered(), 25s), IsEmpty());
  straggler = late;
  EXPECT_THAT(watch(recovered(), 55s), IsEmpty());
  EXPECT_THAT(watch(recovered(), 10s), ElementsAre("info straggler 1"));
  straggler.reset();
  EXPECT_THAT(watch(recovered(), 70s), ElementsAre("resolved"));
}

TEST_F(Incidents, IdsAreUniqueAndSafeAsFileNames) {
  Job job = recovered().job;
  job.info.id = "../a b\n";
  const auto capture = [&] { return node->judge.capture({job, Policy(), Time(), 1'798'168'032s}, {}); };
  EXPECT_EQ(capture().id, "20261225T030712Z-___a_b_");
  EXPECT_EQ(capture().id, "20261225T030712Z-___a_b_.2");
}

}  // namespace
}  // namespace ncclwatch::test
