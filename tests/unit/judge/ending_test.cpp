#include <gmock/gmock.h>

#include "lib/judge/judge.h"
#include "tests/unit/judge/scene.h"

// Each node ends its own ranks of a paged job, one node a little after another. The leader judges on.
namespace ncclwatch::test {
namespace {

const std::string kWarm = "4x AllReduce 1024 f32; sync";
const std::string kCall = "AllReduce 1024 f32";

// It has paged for rank 1, `age` after the scene.
class PagedJob {
 public:
  explicit PagedJob(Scene hang, Duration age = 61s) : scene(std::move(hang)), age_(age) {
    next_round();
    EXPECT_EQ(next_round(), "critical host_stuck 1");
    EXPECT_FALSE(is_excused());
  }

  std::string next_round() {
    age_ += 1s;
    const Job job = scene.job_after(age_);
    const Policy policy;
    const judge::Observation seen{.job = job, .policy = policy, .now = now(), .hearing = &hearing};
    const std::optional<Verdict> verdict = judge_.examine(seen);
    ruling_ = judge_.rule(seen, verdict);
    return conclusion(verdict);
  }

  bool is_excused() const {
    EXPECT_EQ(conclusion(ruling_->verdict), "critical host_stuck 1");
    return ruling_->is_excused;
  }
  void kill(int rank) { scene.job.ranks[rank].exited_at = now(); }
  Time now() const { return scene.stopped_at + age_; }

  Scene scene;
  judge::Hearing hearing{.leader = "a", .nodes = 3};

 private:
  Duration age_;
  judge::IncidentIds ids_;
  judge::Judge judge_{ids_};
  RulingPtr ruling_;
};

Scene with_a_late_waiter() {
  return {3, "*: " + kWarm + "\n0: " + kCall + "\n2: sleep 40s; " + kCall};
}

TEST(Ending, ACulpritIsNotExcusedOnceNobodyIsLeftToWait) {
  PagedJob job(waiting_for_rank_1());
  job.kill(0);
  job.kill(2);
  EXPECT_EQ(job.next_round(), "warning silent");
  EXPECT_FALSE(job.is_excused());
}

TEST(Ending, ACulpritIsNotExcusedOnceOnlyALateWaiterIsLeft) {
  PagedJob job(with_a_late_waiter(), 25s);
  job.kill(0);
  EXPECT_EQ(job.next_round(), "warning host_stuck 1");
  EXPECT_FALSE(job.is_excused());
}

TEST(Ending, AStoppedCulpritThatIsLeftAloneIsNoSuspendedJob) {
  Scene scene = stalled_transport(2, kWarm, kCall);
  scene.evidence(1).stopped = true;
  PagedJob job(scene);
  job.kill(0);
  EXPECT_EQ(job.next_round(), "info waiting 1");
  EXPECT_FALSE(job.is_excused());
}

TEST(Ending, ACulpritThatStartsToWorkIsExcused) {
  for (const bool is_own_work : {true, false}) {
    PagedJob job(waiting_for_rank_1());
    job.kill(0);
    EXPECT_EQ(job.next_round(), "critical host_stuck 1");
    EXPECT_FALSE(job.is_excused());
    job.scene.evidence(1).computing = is_own_work;
    job.scene.evidence(1).side_threads_computing = !is_own_work;
    EXPECT_EQ(job.next_round(), "info waiting 1");
    EXPECT_TRUE(job.is_excused());
  }
}

TEST(Ending, WorkBetweenTwoRoundsExcusesIfItIsTheCulprits) {
  for (const int worker : {1, 2}) {
    PagedJob job(with_a_late_waiter(), 25s);
    job.kill(0);
    job.hearing.history.signs = {{worker, job.now() + 500ms}};
    job.next_round();
    EXPECT_EQ(job.is_excused(), worker == 1);
  }
}

TEST(Ending, AWaitersExitTakesNoExcuseAway) {
  PagedJob job(waiting_for_rank_1());
  job.scene.evidence(1).side_threads_computing = true;
  job.next_round();
  job.scene.evidence(1).side_threads_computing = false;
  job.kill(0);
  job.kill(2);
  EXPECT_EQ(job.next_round(), "warning silent");
  EXPECT_TRUE(job.is_excused());
}

}  // namespace
}  // namespace ncclwatch::test
