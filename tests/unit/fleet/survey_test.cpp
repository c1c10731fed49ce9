#include "daemon/cluster/survey/survey.h"

#include <gmock/gmock.h>

#include <deque>

#include "tests/unit/fleet/memory_etcd.h"
#include "tests/unit/perf/timed_job.h"

namespace ncclwatch::test {
namespace {

constexpr Duration kTick = 250ms;

// The nodes of a job in which rank 5 is late.
class Surveys : public testing::Test {
 protected:
  struct Node {
    Node(cluster::Options options, const cluster::Keys& keys, model::Job whole)
        : session(std::move(options)), survey(session, keys), job(std::move(whole)) {}

    cluster::Session session;
    cluster::Survey survey;
    model::Job job;
    perf::Meter meter;
  };

  void start(int count) {
    const TimedJob job{.ranks = 2 * count, .steps = 700, .acts = [](int rank, int /*step*/) {
                         return std::vector<Act>{{.gpu = rank == 5 ? 400ms : 250ms}};
                       }};
    for (model::Job& whole : job.nodes()) {
      nodes.emplace_back(cluster::Options{.node = whole.ranks[0].node,
                                          .etcd = etcd.connect(),
                                          .lease = 10s,
                                          .offload = [](const auto& task) { task(); },
                                          .now = [this] { return Time(elapsed); },
                                          .seed = nodes.size()},
                         keys, std::move(whole));
    }
    nodes[0].survey.set_leading(true);
    watch = observer->watch(keys.job, 0, [this](const cluster::Answer& answer) {
      for (const cluster::Entry& entry : answer.entries) {
        ++writes;
        bytes += entry.value.size();
      }
    });
  }

  void run(Duration length) {
    writes = bytes = 0;
    for (const Duration end = elapsed + length; elapsed < end; elapsed += kTick) {
      etcd.run_until(Time(elapsed));
      for (Node& node : nodes) {
        const Time own = node.job.ranks[0].operations[0].entered_at + elapsed;
        const model::Job job = snapshot_of(node.job, own - kTick, own);
        node.session.tick(Time(elapsed));
        node.meter.follow(job);
        node.survey.tick(job, node.meter, Time(elapsed));
      }
    }
  }

  Duration elapsed{};
  MemoryEtcd etcd{1, 10s, Time()};
  const cluster::Keys keys{"job/"};
  std::deque<Node> nodes;
  std::shared_ptr<cluster::Etcd> observer = etcd.connect();
  cluster::Call watch;
  std::size_t writes = 0;
  std::size_t bytes = 0;
};

TEST_F(Surveys, TellEveryNodeAtAFlatCost) {
  start(64);
  run(60s);
  run(97s);
  const std::size_t early = bytes;
  run(97s);
  EXPECT_GT(writes, 97);
  EXPECT_LE(writes, 97 * 2.2);
  EXPECT_NEAR(bytes, early, early / 10.0);
  for (const Node& node : nodes) {
    const perf::SummaryPtr& summary = node.survey.summary();
    ASSERT_TRUE(summary);
    EXPECT_EQ(summary->ranks.size(), 128);
    EXPECT_THAT(summary->conclusion.ranks, testing::ElementsAre(5));
    EXPECT_NEAR(share_of(*summary, summary->conclusion.cost), 0.375, 0.02);
  }
}

TEST_F(Surveys, LeaveNodesToThemselvesUntilAnotherLeads) {
  start(4);
  run(30s);
  EXPECT_TRUE(nodes[3].survey.is_held());
  nodes[0].survey.set_leading(false);
  run(80s);
  EXPECT_FALSE(nodes[3].survey.is_held());
  EXPECT_FALSE(nodes[3].survey.summary());
  nodes[1].survey.set_leading(true);
  run(10s);
  ASSERT_TRUE(nodes[3].survey.summary());
  EXPECT_EQ(nodes[3].survey.summary()->ranks.size(), 8);
}

}  // namespace
}  // namespace ncclwatch::test
