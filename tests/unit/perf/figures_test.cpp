#include <gmock/gmock.h>

#include "tests/unit/perf/timed_job.h"

namespace ncclwatch::test {
namespace {

using model::OpType;
using perf::seconds;
using Acts = std::vector<Act>;

TEST(Rows, TellWaitingFromTransferForEachLineAndStep) {
  const TimedJob job{
      .steps = 200, .acts = [](int rank, int step) {
        Acts acts(3, {.gpu = 5ms, .line = 1, .type = OpType::AllGather, .transfer = 300us});
        acts.push_back({.gpu = rank == 0 ? 60ms : 20ms, .line = 2, .bytes = 100 << 20, .transfer = 10ms});
        if (step % 10 == 0) acts.push_back({.line = 3, .bytes = 4, .transfer = 20us});
        return acts;
      }};
  const perf::Summary summary = job.summary();
  EXPECT_NEAR(seconds(summary.step), 0.0859, 0.001);
  ASSERT_EQ(summary.rows.size(), 3);
  const perf::Row& reduce = summary.rows[0];
  const perf::Row& gather = summary.rows[1];
  EXPECT_EQ(reduce.group + " " + reduce.line, "world train.py:2");
  EXPECT_NEAR(gather.calls * share_of(summary, summary.step), 3, 0.05);
  EXPECT_NEAR(seconds(per_step(summary, reduce.waiting)), 0.030, 0.001);
  EXPECT_NEAR(seconds(per_step(summary, reduce.transfer)), 0.010, 0.0005);
  EXPECT_NEAR(seconds(per_step(summary, gather.transfer)), 0.0009, 0.0002);
  EXPECT_LE(find_wait(summary, 0)->percent, 1);
  EXPECT_NEAR(find_wait(summary, 2)->percent, 47, 2);
}

TEST(Rows, NameAWrappersLineWithItsCaller) {
  std::vector<perf::Timings> nodes = TimedJob{.acts = [](int, int) {
                                       return Acts{{.gpu = 30ms, .line = 1, .transfer = 9ms},
                                                   {.line = 2, .transfer = 6ms},
                                                   {.line = 3, .transfer = 3ms}};
                                     }}.timings();
  for (perf::Timings& node : nodes)
    node.lines = {{1, "util.py:5", "a.py:1"}, {2, "util.py:5", "a.py:2"}, {3, "a.py:3", "a.py:9"}};
  const perf::SummaryPtr summary = summarize(nodes, {}, Time());
  std::vector<std::string> lines;
  for (const perf::Row& row : summary->rows) lines.push_back(row.line);
  EXPECT_THAT(lines, testing::ElementsAre("util.py:5 < a.py:1", "util.py:5 < a.py:2", "a.py:3"));
}

TEST(Rows, HaveTheBusBandwidthOfNcclTests) {
  const std::map<OpType, double> factors{{OpType::AllReduce, 1.5},   {OpType::AllGather, 3},
                                         {OpType::ReduceScatter, 3}, {OpType::AlltoAll, 3},
                                         {OpType::Broadcast, 1},     {OpType::Reduce, 1}};
  for (const auto& [type, factor] : factors) {
    const TimedJob job{
        .steps = 300, .acts = [type = type](int rank, int /*step*/) {
          return Acts{{.gpu = rank == 1 ? 30ms : 10ms, .type = type, .bytes = 1'000'000, .transfer = 100us}};
        }};
    EXPECT_NEAR(job.summary().rows.at(0).bus_bandwidth, factor * 1e10, 1e7) << model::name_of(type);
  }
}

TEST(Rows, HaveNoBandwidthThatOnlyThePollerCouldMakeUp) {
  TimedJob job{.acts = [](int, int) { return Acts{{.gpu = 50ms, .transfer = 100us}}; }, .has_timing = false};
  EXPECT_EQ(job.summary().rows.at(0).bus_bandwidth, 0);
  job.acts = [](int, int) { return Acts{{.gpu = 50ms, .bytes = 100'000'000, .transfer = 10ms}}; };
  EXPECT_NEAR(job.summary().rows.at(0).bus_bandwidth, 1.5e10, 5e8);
}

TEST(Step, OfAGraphIsOneReplay) {
  const TimedJob job{.acts = [](int, int) { return Acts(8, {.gpu = 10ms}); }, .is_replayed = true};
  EXPECT_NEAR(seconds(job.summary().step), 0.084, 0.002);
}

TEST(Meter, MakesUpForOperationsThatNoSnapshotListed) {
  const TimedJob job{
      .ranks = 2, .steps = 1000, .acts = [](int rank, int) { return Acts{{.gpu = rank == 0 ? 10ms : 5ms}}; }};
  const model::Job node = job.nodes().front();
  const Time origin = node.ranks[0].operations[0].entered_at;
  perf::Meter meter;
  for (Duration time = 0s; time < job.length(); time += 100ms)
    meter.follow(snapshot_of(node, origin + time - 100ms, origin + time, 5));
  const perf::Timings timings = meter.timings("gpu-0");
  const perf::SummaryPtr summary = perf::summarize({&timings, 1}, node.info, Time());
  EXPECT_NEAR(share_of(*summary, summary->conclusion.cost), 0.48, 0.05);
  EXPECT_NEAR(seconds(summary->step), 0.0105, 0.0005);
}

TEST(Meter, ForgetsAfterTwoPeriods) {
  std::vector<perf::Meter> meters = TimedJob{.acts = [](int, int) { return Acts{{.gpu = 50ms}}; }}.meters();
  perf::Meter& meter = meters.front();
  EXPECT_TRUE(meter.is_due());
  meter.turn();
  EXPECT_FALSE(meter.is_due());
  EXPECT_EQ(meter.timings("").series.size(), 1);
  meter.turn();
  EXPECT_THAT(meter.timings("").series, testing::IsEmpty());
}

TEST(Timings, DoNotGrowWithTheNumberOfCalls) {
  const auto samples_after = [](int steps) {
    const TimedJob job{
        .ranks = 8, .ranks_per_node = 8, .steps = steps, .acts = [](int, int) {
          Acts acts;
          for (int kind = 0; kind < 9 * 30; ++kind)
            acts.push_back({.gpu = 1ms, .line = 1 + kind % 9, .bytes = std::uint64_t{1} << (kind / 9)});
          return acts;
        }};
    const perf::Timings timings = job.timings().front();
    std::size_t samples = 0;
    for (const perf::Series& series : timings.series) samples += series.polled.size() + series.timed.size();
    EXPECT_EQ(timings.series.size(), 128);
    return samples;
  };
  EXPECT_LE(samples_after(200), 128 * 10);
}

}  // namespace
}  // namespace ncclwatch::test
