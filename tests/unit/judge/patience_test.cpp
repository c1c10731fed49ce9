#include <gmock/gmock.h>

#include "tests/unit/judge/scene.h"

// What the awaited rank does decides. The timers are 10 s and 60 s, the ceiling 300 s, and max_wait 30 min.
namespace ncclwatch::test {
namespace {

using testing::HasSubstr;
using Change = void (*)(RankEvidence&);

const std::string kWarm = "*: 4x AllReduce 1024 f32; sync\n";

TEST(Waiting, WorkIsOverdueAtTheCeilingAndPagesAtMaxWait) {
  for (const Change change : std::initializer_list<Change>{
           [](RankEvidence& it) { it.io_bytes_per_second = it.own_io_bytes_per_second = 64 << 10; },
           [](RankEvidence& it) { it.computing = true; },
           [](RankEvidence& it) { it.own_threads[0].cpu_cores = 0.2; },
           [](RankEvidence& it) { it.gets_replies = true; },
           [](RankEvidence& it) { it.in_debugger = it.stopped = true; },
           [](RankEvidence& it) { it.own_threads[0].wait = Wait::terminal; },
           [](RankEvidence& it) { it.io_bytes_per_second = 64 << 10; },
           [](RankEvidence& it) { it.side_threads_computing = true; },
           [](RankEvidence& it) { it.children_cpu_cores = 1; },
           [](RankEvidence& it) { it.gpu = {100, 600, 700}; }}) {
    Scene scene = waiting_for_rank_1();
    change(scene.evidence(1));
    EXPECT_EQ(scene.after(299s), "info waiting 1");
    EXPECT_THAT(scene.words_after(299s).next_step, HasSubstr("ncclwatch.expect"));
    EXPECT_EQ(scene.after(301s), "warning overdue 1");
    EXPECT_EQ(scene.after(29min), "warning overdue 1");
    EXPECT_EQ(scene.after(31min), "critical overdue 1");
    EXPECT_THAT(scene.words_after(31min).proof, HasSubstr("timeout may end the job first"));
  }
}

TEST(Waiting, AJobMaySetMaxWaitButNotBelowTheCeiling) {
  Scene scene = waiting_for_rank_1();
  scene.evidence(1).computing = true;
  scene.job.info.max_wait = 2h;
  EXPECT_EQ(scene.after(119min), "warning overdue 1");
  scene.job.info.max_wait = 1s;
  EXPECT_EQ(scene.after(299s), "info waiting 1");
  EXPECT_EQ(scene.after(301s), "critical overdue 1");
}

TEST(Waiting, AnOverduePageLendsItsSeverityToNoKindThatIsActedOn) {
  Scene scene(3, kWarm + "0: AllReduce 1024 f32");
  scene.evidence(1).computing = true;
  scene.history.signs = {{2, scene.stopped_at + 31min - 20s, scene.stopped_at + 31min - 20s}};
  EXPECT_EQ(scene.after(31min), "critical overdue 1");
}

TEST(Waiting, AWaitForTheOutsidePagesAtTheCeiling) {
  for (const Change change :
       std::initializer_list<Change>{[](RankEvidence& it) { it.own_threads[0].wait = Wait::socket; },
                                     [](RankEvidence& it) { it.own_threads[0].wait = Wait::sleep; },
                                     [](RankEvidence& it) { it.own_threads[0].cpu_cores = 0.1; },
                                     [](RankEvidence& it) { it.own_threads[0].file_was_growing = true; }}) {
    Scene scene = waiting_for_rank_1();
    change(scene.evidence(1));
    EXPECT_EQ(scene.after(11s), "warning host_stuck 1");
    EXPECT_EQ(scene.after(299s), "warning host_stuck 1");
    EXPECT_EQ(scene.after(301s), "critical host_stuck 1");
  }
}

TEST(Waiting, ListeningIsIdleForEver) {
  Scene scene = waiting_for_rank_1();
  scene.evidence(1).own_threads[0].wait = Wait::listening_socket;
  EXPECT_EQ(scene.after(24h), "info waiting 1");
}

TEST(Waiting, ADeclaredWaitOfAnyRankHoldsOffAllButProof) {
  for (const int declarer : {0, 1}) {
    Scene scene = waiting_for_rank_1();
    scene.job.ranks[declarer].expectation = {"rollouts", scene.stopped_at, scene.stopped_at + 2h};
    EXPECT_EQ(scene.after(2h - 1s), "info waiting 1");
    EXPECT_EQ(scene.after(2h + 59s), "warning host_stuck 1");
    EXPECT_EQ(scene.after(2h + 61s), "critical host_stuck 1");
    EXPECT_THAT(scene.words_after(2h + 61s).summary, HasSubstr("rollouts"));
    EXPECT_THAT(scene.words_after(2h + 61s).proof, HasSubstr("after the declared wait"));
  }
  Scene dead(3, kWarm + "1: exit\n0,2: AllReduce 1024 f32");
  dead.job.ranks[0].expectation = {"rollouts", dead.stopped_at, dead.stopped_at + 2h};
  EXPECT_EQ(dead.after(2s), "critical rank_gone 1");
}

TEST(Waiting, ADeclaredWaitThatRanOutLongAgoIsNotNamed) {
  Scene scene = waiting_for_rank_1();
  scene.job.ranks[1].expectation = {"rollouts", scene.stopped_at - 2h, scene.stopped_at - 1h};
  EXPECT_THAT(scene.words_after(61s).summary, testing::Not(HasSubstr("rollouts")));
}

// Each of two ranks has an operation on a communicator of its own choice, and waits for the other to join it.
Scene crossed() {
  return {2, "0: AllReduce 8 f32 on=1\n1: AllReduce 8 f32 on=2", {{0, 1}, {0, 1}}};
}

Scene crossed_in(CudaCall call, std::uint64_t stream) {
  Scene scene = crossed();
  for (Rank& rank : scene.job.ranks)
    rank.cuda_waits = {{.thread = rank.pid, .call = call, .since = scene.stopped_at, .stream = stream}};
  return scene;
}

TEST(Waiting, ComputingExcusesACycleOnlyUpToTheCeiling) {
  Scene scene = crossed();
  scene.evidence(1).computing = true;
  EXPECT_EQ(scene.after(299s), "info waiting 1");
  EXPECT_EQ(scene.after(301s), "critical deadlock 0-1");
}

TEST(Waiting, WorkOnTheHostDoesNotExcuseAGpuThatNeverArrives) {
  Scene scene(2, "1: kernel\n*: AllReduce 8 f32");
  scene.evidence(1).computing = true;
  scene.evidence(1).io_bytes_per_second = scene.evidence(1).own_io_bytes_per_second = 1e6;
  EXPECT_EQ(scene.after(61s), "critical device_stuck 1");
}

TEST(CudaWaits, ThatCloseACycleNeedNoPresumption) {
  for (Scene scene :
       {crossed_in(CudaCall::stream, 1), crossed_in(CudaCall::copy, 1), crossed_in(CudaCall::device, 0)}) {
    scene.evidence(1).io_bytes_per_second = 1e6;
    EXPECT_EQ(scene.after(9s), "healthy");
    EXPECT_EQ(scene.after(11s), "critical deadlock 0-1");
  }
}

TEST(CudaWaits, ForSomethingElseOrBesideAnotherLaunchingThreadProveNothing) {
  Scene two_threads = crossed_in(CudaCall::stream, 1);
  two_threads.job.ranks[0].communicators[2].threads = {7};
  for (const Scene& scene : {two_threads, crossed_in(CudaCall::stream, 2), crossed_in(CudaCall::event, 0)})
    EXPECT_EQ(scene.after(59s), "warning deadlock 0-1");
}

TEST(Waiting, PollingLoggingAndSpinningExcuseNothing) {
  for (const Change change : std::initializer_list<Change>{
           [](RankEvidence& evidence) { evidence.own_threads[0].wait = Wait::terminal_output; },
           [](RankEvidence& evidence) {
             evidence.children_cpu_cores = evidence.io_bytes_per_second = 1e6;
             evidence.waits_for_gpu = true;
           },
           [](RankEvidence& evidence) { evidence.own_threads[0].cpu_cores = 0.01; },
           [](RankEvidence& evidence) { evidence.io_bytes_per_second = 1000; },
           [](RankEvidence& evidence) { evidence.gpu = {100, 118, 700}; },
           [](RankEvidence& evidence) { evidence.children = {{.wait = Wait::listening_socket}}; },
           [](RankEvidence& evidence) {
             evidence.own_threads[0].cpu_cores = 1;
             evidence.waits_for_gpu = true;
           }}) {
    Scene scene = waiting_for_rank_1();
    change(scene.evidence(1));
    EXPECT_EQ(scene.after(61s), "critical host_stuck 1");
  }
}

TEST(Waiting, ABusyWaiterExcusesNobody) {
  Scene scene = waiting_for_rank_1();
  scene.evidence(0).io_bytes_per_second = 1e9;
  EXPECT_EQ(scene.after(61s), "critical host_stuck 1");
}

TEST(Waiting, AServerIdlesOnlyInAReceiveOrABroadcast) {
  const auto server = [](const std::string& program, Duration elapsed) {
    Scene scene(3, kWarm + program);
    scene.job.info.server = true;
    return scene.after(elapsed);
  };
  EXPECT_EQ(server("0,2: Broadcast 8 f32 peer=1", 24h), "info waiting 1");
  EXPECT_EQ(server("0: Recv 8 f32 peer=1", 24h), "info waiting 1");
  EXPECT_EQ(server("0,2: AllGather 8 f32", 61s), "critical host_stuck 1");
  EXPECT_EQ(server("0,2: Broadcast 9999999 f32 peer=0", 61s), "critical host_stuck 1");
  EXPECT_EQ(server("1: kernel\n*: AllReduce 8 f32", 61s), "critical device_stuck 1");
}

TEST(Waiting, AServersIdleTimeDoesNotCountAgainstItsNextRequest) {
  Scene scene(3, kWarm + "2: Recv 8 f32 peer=0\n1: sleep 1h; AllReduce 8 f32 on=1\n0: block", {{0, 1}});
  scene.job.info.server = true;
  EXPECT_EQ(scene.after(1s), "healthy");
  EXPECT_EQ(scene.after(61s), "critical host_stuck 0");
  EXPECT_EQ(scene.verdict_after(61s)->operation->type, OpType::AllReduce);
}

TEST(Waiting, WorkOnTheHostDoesNotMakeAVictimsGpuTheCulprit) {
  Scene scene(3, "0: block\n1: AllReduce 8 f32 on=1; AllReduce 8 f32 on=2 stream=1\n2: AllReduce 8 f32 on=2",
              {{0, 1}, {1, 2}});
  scene.job.ranks[1].operations.back().started_at.reset();  // As behind an event.
  for (Operation* each : {&scene.job.ranks[1].operations.back(), &scene.job.ranks[2].operations.back()})
    each->completed_at.reset();
  for (const int rank : {1, 2}) scene.job.ranks[rank].communicators.back().positions.front().completed = 0;
  scene.evidence(0).computing = true;
  scene.evidence(1).io_bytes_per_second = 1e6;
  EXPECT_EQ(scene.after(61s), "info waiting 0");
}

TEST(Waiting, AStarvedMachineGetsUntilTheCeiling) {
  Scene scene = stalled_transport(2, "sync", "AllReduce 8 f32");
  scene.evidence(0) = {.timed_out = true, .gaps = {{GapKind::process_state, "no answer"}}};
  EXPECT_EQ(scene.after(299s), "warning transport_stuck");
  EXPECT_EQ(scene.after(301s), "critical transport_stuck");
}

TEST(Waiting, AllStoppedIsAPauseAndSomeStoppedIsAFault) {
  Scene scene = waiting_for_rank_1();
  scene.evidence(1).stopped = true;
  EXPECT_EQ(scene.after(61s), "critical host_stuck 1");
  scene.evidence(0).stopped = scene.evidence(2).frozen = true;
  EXPECT_EQ(scene.after(24h), "info waiting 0-2");
}

TEST(Waiting, ProgressOnAnotherCommunicatorIsWorkUnlessASideThreadDrivesIt) {
  Scene scene(3, kWarm + "0: AllReduce 1024 f32\n1,2: 80x sleep 5s; AllReduce 8 f32 on=1; sync", {{1, 2}});
  EXPECT_EQ(scene.after(1s), "info waiting 1-2");
  EXPECT_EQ(scene.after(11s), "warning host_stuck 1-2");
  for (const int rank : {1, 2}) scene.job.ranks[rank].communicators[1].threads = {999};
  EXPECT_EQ(scene.after(1s), "warning overdue 1-2");
}

}  // namespace
}  // namespace ncclwatch::test
