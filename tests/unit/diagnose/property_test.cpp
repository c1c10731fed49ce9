#include <gtest/gtest.h>

#include "tests/unit/diagnose/random_job.h"
#include "tests/unit/diagnose/scene.h"

namespace ncclwatch::test {
namespace {

constexpr unsigned kJobs = 3000;
constexpr unsigned kJobsPerFault = 1000;

TEST(RandomJobs, AValidJobCutAtAnyMomentProvesNothing) {
  unsigned with_a_wait = 0;
  for (unsigned seed = 0; seed < kJobs; ++seed) {
    std::mt19937 random(seed);
    const Program program = random_job(random);
    AbstractJob whole(program, seed);
    const int events = whole.run();
    ASSERT_TRUE(whole.has_finished()) << "the generator made an invalid job; seed " << seed;

    AbstractJob cut(program, seed);
    cut.run(static_cast<int>(random() % events));
    ASSERT_EQ(Scene(cut).after(0s), "healthy") << "seed " << seed;
    // Hosts and compute kernels may be as slow as they like; only the transport is trusted to move.
    cut.drain();
    const auto verdict = Scene(cut).verdict_after(1h);
    ASSERT_FALSE(verdict && verdict->proven) << "seed " << seed << ": " << verdict->summary;
    with_a_wait += verdict && verdict->severity == Severity::critical ? 1 : 0;
  }
  EXPECT_GT(with_a_wait, kJobs / 2) << "most cuts should leave a wait to judge";
}

// Changes a rank's steps at a launch; false if it cannot at that one.
using Fault = bool (*)(std::vector<Step>& steps, std::vector<Step>::iterator launch);

void expect_culprit(Fault plant, const std::string& kind) {
  for (unsigned seed = 0; seed < kJobsPerFault; ++seed) {
    std::mt19937 random(seed);
    Program program = random_job(random);
    const auto culprit = random() % program.steps.size();
    std::vector<Step>& steps = program.steps[culprit];
    // In the fourth step, so that there is a pattern before the fault and work after it.
    const std::size_t length = steps.size() / kTrainingSteps;
    for (bool planted = false; !planted;) {
      const auto at = steps.begin() + static_cast<std::ptrdiff_t>(3 * length + random() % length);
      planted = at->action == Action::launch && plant(steps, at);
    }
    AbstractJob machine(program, seed);
    machine.run();
    EXPECT_EQ(Scene(machine).after(61s), "critical " + kind + " " + std::to_string(culprit))
        << "seed " << seed;
  }
}

template <Action kAction>
bool insert(std::vector<Step>& steps, std::vector<Step>::iterator launch) {
  steps.insert(launch, {.action = kAction, .stream = launch->stream});
  return true;
}

TEST(RandomJobs, ABlockedHostIsNamed) {
  expect_culprit(insert<Action::block>, "host_stuck");
}

TEST(RandomJobs, AFrozenGpuIsNamed) {
  expect_culprit(insert<Action::kernel>, "device_stuck");
}

TEST(RandomJobs, ARankThatExitsIsNamed) {
  expect_culprit(insert<Action::exit>, "rank_gone");
}

TEST(RandomJobs, ARankWithAnotherCountIsNamed) {
  expect_culprit(
      [](std::vector<Step>&, std::vector<Step>::iterator launch) {
        launch->operations.back().count += 5000;
        return true;
      },
      "mismatch");
}

}  // namespace
}  // namespace ncclwatch::test
