#include <gmock/gmock.h>

#include <algorithm>
#include <cstdlib>
#include <set>

#include "tests/unit/judge/random_job.h"
#include "tests/unit/judge/scene.h"

namespace ncclwatch::test {
namespace {

using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::Not;
using Steps = std::vector<Step>;

// RANDOM_JOBS=20 runs twenty times as many.
unsigned scaled(unsigned jobs) {
  const char* factor = std::getenv("RANDOM_JOBS");
  return factor != nullptr ? jobs * std::stoul(factor) : jobs;
}

const unsigned kJobs = scaled(2000);
const unsigned kJobsPerFault = scaled(800);
const unsigned kLongJobs = scaled(30);

constexpr std::array kSites{Sites::none,    Sites::by_line, Sites::one,    Sites::by_line,
                            Sites::by_role, Sites::none,    Sites::by_line};
const SiteId kStraySite = site_id(99'999);

// One seed's job, with a rank and a place in it for a fault.
struct Trial {
  explicit Trial(unsigned number, bool has_long_steps)
      : seed(number),
        random(number),
        sites(kSites.at(number % kSites.size())),
        job(random_job(random, has_long_steps, sites)) {
    culprit = static_cast<int>(random() % job.program.steps.size());
  }
  explicit Trial(unsigned number) : Trial(number, number % 100 == 99) {}

  Steps& steps() { return job.program.steps[culprit]; }
  // So that there is a pattern before the fault and work after it.
  Steps::iterator fourth_step() { return steps().begin() + 3 * std::ssize(steps()) / kTrainingSteps; }
  Steps::iterator some_launch() {
    auto at = fourth_step() + static_cast<std::ptrdiff_t>(random() % (steps().size() / kTrainingSteps - 1));
    while (at->action != Action::launch) ++at;
    return at;
  }

  // Hosts sleep in their CUDA waits, or spin in them; and the agent sees those waits, or only a stack does.
  Scene look_at(const AbstractJob& machine) {
    Scene scene(machine);
    scene.cut_history();
    const unsigned manner = random() % 3;
    for (Rank& rank : scene.job.ranks) {
      if (manner == 0 || rank.exited_at || !machine.is_syncing(rank.rank)) continue;
      rank.evidence->waits_for_gpu = true;
      rank.evidence->own_threads = {
          {.pid = rank.pid, .tid = rank.pid, .state = ThreadState::running, .wait = Wait::running}};
      rank.evidence->own_threads[0].cpu_cores = 1;
      if (manner == 1) rank.cuda_waits = {{rank.pid, CudaCall::device, scene.stopped_at}};
    }
    return scene;
  }
  // Nothing if the job gets away with the fault.
  std::optional<Scene> run() {
    AbstractJob machine(job.program, seed);
    machine.run();
    return machine.has_finished() ? std::nullopt : std::optional(look_at(machine));
  }
  std::string named(Kind kind, Severity severity = Severity::critical) const {
    return conclusion(Verdict{kind, severity, blame::Ranks{{culprit}}});
  }

  unsigned seed;
  std::mt19937 random;
  Sites sites;
  RandomJob job;
  int culprit = 0;
};

TEST(RandomJobs, AValidJobCutAtAnyMomentProvesNothing) {
  unsigned with_a_wait = 0;
  for (unsigned seed = 0; seed < kJobs; ++seed) {
    Trial trial(seed);
    AbstractJob whole(trial.job.program, seed);
    const int events = whole.run();
    ASSERT_TRUE(whole.has_finished()) << "the generator made an invalid job; seed " << seed;

    AbstractJob cut(trial.job.program, seed);
    cut.run(static_cast<int>(trial.random() % events));
    const Kind at_once = Scene(cut).verdict_after(0s).value_or(Verdict()).kind;
    ASSERT_EQ(at_once, Kind::none) << "seed " << seed;
    // Hosts and compute kernels may be as slow as they like; only the transport is trusted to move.
    cut.drain();
    const auto verdict = trial.look_at(cut).verdict_after(1h);
    ASSERT_FALSE(verdict && verdict->proven) << "seed " << seed << ": " << words_of(*verdict).summary;
    with_a_wait += verdict && verdict->severity == Severity::critical ? 1 : 0;
  }
  EXPECT_GT(with_a_wait, kJobs / 2) << "most cuts should leave a wait to judge";
}

// The first so many, and those that once went wrong.
std::set<unsigned> seeds(unsigned count, std::set<unsigned> known) {
  for (unsigned seed = 0; seed < count; ++seed) known.insert(seed);
  return known;
}

using Fault = void (*)(Steps& steps, Steps::iterator launch);

// Plants the fault at one launch of one rank. Without `kind`, any will do: it depends on what the
// stray call meets, and the job may even get away with it.
void expect_culprit(Fault plant, std::optional<Kind> kind) {
  unsigned judged = 0;
  for (const unsigned seed : seeds(kJobsPerFault, {7458, 10781})) {
    Trial trial(seed);
    plant(trial.steps(), trial.some_launch());
    const std::optional<Scene> scene = trial.run();
    if (!kind && !scene) continue;
    ++judged;
    const Verdict verdict = scene.value().verdict_after(61s).value_or(Verdict());
    // A launch that has changed places with a custom kernel leaves a cycle that cannot be seen.
    if (!kind && trial.job.has_custom_kernels && conclusion(verdict) == "critical device_stuck") continue;
    EXPECT_EQ(conclusion(verdict), trial.named(kind.value_or(verdict.kind)))
        << "seed " << seed << ": " << words_of(verdict).summary;
    EXPECT_NE(verdict.kind, Kind::none) << "seed " << seed;
  }
  EXPECT_GT(judged, kJobsPerFault / 3);
}

template <Action kAction>
void insert(Steps& steps, Steps::iterator launch) {
  steps.insert(launch, {.action = kAction, .stream = launch->stream});
}

TEST(RandomJobs, ABlockedHostIsNamed) {
  expect_culprit(insert<Action::block>, Kind::host_stuck);
}

TEST(RandomJobs, ARankAtWorkIsOverdueAtTheCeilingAndPagesOnlyAtMaxWait) {
  for (unsigned seed = 0; seed < kJobsPerFault; ++seed) {
    Trial trial(seed);
    insert<Action::block>(trial.steps(), trial.some_launch());
    Scene scene = trial.run().value();
    RankEvidence& evidence = scene.evidence(trial.culprit);
    if (seed % 3 == 0) {
      evidence.children_cpu_cores = 1;
    } else if (seed % 3 == 1 && has_finished_all(scene.job.ranks[trial.culprit])) {
      evidence.computing = true;
    } else {
      evidence.io_bytes_per_second = evidence.own_io_bytes_per_second = 1e6;
    }
    EXPECT_EQ(scene.after(299s), trial.named(Kind::waiting, Severity::info)) << "seed " << seed;
    EXPECT_EQ(scene.after(29min), trial.named(Kind::overdue, Severity::warning)) << "seed " << seed;
    EXPECT_EQ(scene.after(31min), trial.named(Kind::overdue)) << "seed " << seed;
  }
}

TEST(RandomJobs, ASuspendedAgentShiftsTheBlameToNobody) {
  unsigned named = 0;
  for (unsigned seed = 0; seed < kJobsPerFault; ++seed) {
    Trial trial(seed);
    Steps& steps = trial.steps();
    insert<Action::block>(steps, steps.begin() + static_cast<std::ptrdiff_t>(trial.random() % steps.size()));
    Scene scene = trial.run().value();
    scene.suspend_agent(static_cast<int>(trial.random() % scene.job.ranks.size()));

    const Verdict verdict = scene.verdict_after(61s).value_or(Verdict());
    ASSERT_FALSE(verdict.proven) << "seed " << seed;
    if (verdict.culprits().empty()) continue;
    EXPECT_EQ(verdict.culprits(), std::vector{trial.culprit})
        << "seed " << seed << ": " << words_of(verdict).summary;
    ++named;
  }
  EXPECT_GT(named, kJobsPerFault / 4);
}

TEST(RandomJobs, AFrozenGpuIsNamedAndNoOtherIsDrained) {
  for (unsigned seed = 0; seed < kJobsPerFault; ++seed) {
    Trial trial(seed);
    insert<Action::kernel>(trial.steps(), trial.some_launch());
    const Verdict verdict = trial.run().value().verdict_after(61s).value_or(Verdict());
    if (!trial.job.has_custom_kernels || verdict.culprits().size() == 1) {
      EXPECT_EQ(conclusion(verdict), trial.named(Kind::device_stuck)) << "seed " << seed;
      continue;
    }
    // Its peers' GPUs spin in a custom kernel, and look the same.
    EXPECT_THAT(conclusion(verdict), HasSubstr("critical device_stuck")) << "seed " << seed;
    EXPECT_THAT(words_of(verdict).next_step, HasSubstr("custom all-reduce")) << "seed " << seed;
    EXPECT_TRUE(verdict.culprits().empty() || std::ranges::count(verdict.culprits(), trial.culprit) == 1)
        << "seed " << seed;
  }
}

TEST(RandomJobs, ARankThatExitsIsNamed) {
  expect_culprit(insert<Action::exit>, Kind::rank_gone);
}

TEST(RandomJobs, ARankWithAnotherCountIsNamed) {
  expect_culprit([](Steps&, Steps::iterator launch) { launch->operations.back().count += 5000; },
                 Kind::mismatch);
}

TEST(RandomJobs, ARankWithAnExtraCollectiveIsNamed) {
  expect_culprit(
      [](Steps& steps, Steps::iterator launch) {
        Operation extra = make_operation(OpType::Broadcast, 5000, 0, 0);
        extra.site = launch->operations[0].site != 0 ? kStraySite : 0;
        steps.insert(launch, {Action::launch, {extra}});
      },
      std::nullopt);
}

TEST(RandomJobs, AnExtraCallThatMatchesTheNextIsFoundByItsSite) {
  unsigned tried = 0;
  std::vector<std::string> missed;
  for (unsigned seed = 0; seed < kJobsPerFault; ++seed) {
    Trial trial(seed);
    const auto launch = trial.some_launch();
    if (trial.sites != Sites::by_line || is_transfer(launch->operations[0].type)) continue;
    Step extra = *launch;
    for (Operation& operation : extra.operations) operation.site = kStraySite;
    trial.steps().insert(launch, extra);
    const std::optional<Scene> scene = trial.run();
    const Verdict verdict = scene ? scene->verdict_after(61s).value_or(Verdict()) : Verdict();
    const auto* mismatch = std::get_if<cause::Mismatch>(&verdict.cause);
    if (mismatch == nullptr) continue;
    ++tried;
    EXPECT_THAT(verdict.culprits(), Contains(trial.culprit))
        << "seed " << seed << ": " << words_of(verdict).summary;
    if (mismatch->slip.site != kStraySite || verdict.culprits().size() > 1)
      missed.push_back("seed " + std::to_string(seed) + ": " + words_of(verdict).summary + "; " +
                       words_of(verdict).proof + "\n");
  }
  EXPECT_GT(tried, kJobsPerFault / 10);
  EXPECT_LT(missed.size(), tried / 10) << testing::PrintToString(missed);
}

TEST(RandomJobs, AStepIsRightOrNotGiven) {
  unsigned given = 0;
  for (unsigned seed = 0; seed < kJobsPerFault; ++seed) {
    Trial trial(seed);
    insert<Action::block>(trial.steps(), trial.some_launch());
    const std::optional<std::uint64_t> step = trial.run().value().verdict_after(61s).value().step;
    EXPECT_EQ(step.value_or(4), 4) << "seed " << seed;
    given += step ? 1 : 0;
  }
  EXPECT_GT(given, kJobsPerFault / 4);
}

TEST(RandomJobs, ARankThatSwapsTwoLaunchesIsNamed) {
  expect_culprit(
      [](Steps& steps, Steps::iterator launch) {
        std::iter_swap(launch, std::ranges::find(launch + 1, steps.end(), Action::launch, &Step::action));
      },
      std::nullopt);
}

TEST(RandomJobs, ARankWithALoopRoundMoreOrFewerIsNamedWithThatCause) {
  unsigned told = 0;
  for (const unsigned seed : seeds(kLongJobs, {96, 230, 272, 278, 292})) {
    Trial trial(seed, true);
    const auto first = trial.fourth_step();
    const Steps round(first, first + static_cast<std::ptrdiff_t>(trial.job.round_lengths[trial.culprit]));
    const bool is_more = seed % 2 == 0;
    if (is_more) {
      trial.steps().insert(first, round.begin(), round.end());
    } else {
      trial.steps().erase(first, first + std::ssize(round));
    }
    const Verdict verdict = trial.run().value().verdict_after(61s).value_or(Verdict());
    EXPECT_EQ(conclusion(verdict), trial.named(verdict.kind))
        << "seed " << seed << ": " << words_of(verdict).summary;
    const Words words = words_of(verdict);
    EXPECT_THAT(words.next_step, Not(HasSubstr("pad"))) << "seed " << seed;
    EXPECT_THAT(words.summary, Not(HasSubstr(is_more ? "fewer than" : "more than"))) << "seed " << seed;
    told += words.summary.find(is_more ? "one round more" : "one round fewer") != std::string::npos ? 1 : 0;
  }
  EXPECT_GT(told, kLongJobs * 3 / 4);
}

}  // namespace
}  // namespace ncclwatch::test
