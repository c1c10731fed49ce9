#include <future>
#include <random>

#include "tests/unit/collect/collecting.h"

namespace ncclwatch::collect {
namespace {

bool is_suspended(const model::Job& job) {
  const std::vector<model::Gap>& gaps = job.ranks.at(0).gaps;
  return !gaps.empty() && gaps[0].what == model::kGapAllCalls && job.ranks[0].operations.empty();
}

TEST_F(Collecting, ATableOutsideTheMemoryIsRefused) {
  EXPECT_TRUE(memories[0].shared());
  proto::table_of(*memories[0].segment, proto::TableKind::channels).offset = sizeof(proto::Segment) - 8;
  EXPECT_FALSE(memories[0].shared());
}

TEST_F(Collecting, ScribbledMemoryStillGivesAConsistentSnapshot) {
  const Memory& memory = memories[0];
  memory.join(7, 2, 0);
  memory.used(proto::TableKind::channels) = memory.used(proto::TableKind::graph_sites) = 8;
  add({}, &memory);
  proto::Segment& segment = *memory.segment;
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed)
  std::size_t checked = 0;
  for (int round = 0; round < 300; ++round) {
    segment.communicators[0] = {.serial = 1, .state = proto::CommState::ready, .id = 7, .size = 2};
    segment.graph_sites[round % 8] = {.length = 1, .communicator = 1, .ordinal = 1};
    const std::array<void*, 8> places{&memory.launch(round % 2 == 0),
                                      &segment.communicators,
                                      &segment.ranks,
                                      &segment.channels,
                                      &segment.graph_sites,
                                      &segment.gpu.replays,
                                      &segment.gpu.replay_logs,
                                      &segment.gpu.streams};
    for (int scribble = 0; scribble < 4; ++scribble) {
      static_cast<std::uint64_t*>(places[random() % places.size()])[random() % 12] =
          random() >> random() % 64;
    }
    const model::Rank rank = only_rank();
    EXPECT_TRUE(std::ranges::is_sorted(rank.operations, {}, &model::Operation::launch));
    for (const model::Operation& operation : rank.operations) {
      const model::Communicator* communicator = find_communicator(rank, operation.comm);
      ASSERT_NE(communicator, nullptr);
      ASSERT_LT(operation.peer, communicator->size);
      ASSERT_LE(operation.entered_at, kNow + 1s);
      ++checked;
    }
  }
  EXPECT_GT(checked, 300);
}

TEST_F(Collecting, AUserWhoTakesTooMuchCpuTimeIsSuspendedForAMinute) {
  for (const unsigned uid : {0U, 1U}) {
    memories[uid].join(7, 2, 0);
    memories[uid].launch(false);
    add({}, &memories[uid], uid);
  }
  for (int pass = 0; pass < 20; ++pass) {
    jobs.shares().of(0).cpu_debt += 200ms;
    ASSERT_FALSE(is_suspended(snapshot().jobs[0]));
  }
  jobs.shares().of(0).cpu_debt += 3s;
  EXPECT_TRUE(is_suspended(snapshot().jobs[0]));
  EXPECT_FALSE(is_suspended(snapshot().jobs[1]));
  EXPECT_FALSE(snapshot().jobs[0].ranks[0].exited_at);
  EXPECT_TRUE(is_suspended(snapshot(60s).jobs[0]));
  EXPECT_EQ(snapshot(61s).jobs[0].ranks[0].operations.size(), 1);
  EXPECT_EQ(figures.refused_connections[Refusal::over_limit], 1);
}

TEST_F(Collecting, ManyBusyRanksLoseOldRecordsAndStayWatched) {
  const Memory& memory = memories[0];
  memory.join(7, 2, 0);
  memory.launch(false);
  for (int count = 0; count < 8000; ++count) memory.launch(true);
  for (int count = 0; count < 64; ++count) add({}, &memory);
  const model::Snapshot first = snapshot();
  ASSERT_EQ(first.jobs.size(), 64);
  for (const model::Job& job : first.jobs) {
    const std::vector<model::Operation>& operations = job.ranks.at(0).operations;
    ASSERT_EQ(operations.size(), 1 + 1024);
    EXPECT_TRUE(is_pending(operations.front()));
    EXPECT_EQ(operations.back().seq, 8001);
  }
  EXPECT_EQ(figures.lost_records, 64 * (8000 - 1024));
}

// Work that grew with their product would take tens of times as long as the two apart.
TEST(Cost, GrowsWithTheSumOfCommunicatorsAndOperations) {
  const auto cost_of = [](std::uint32_t communicators, int operations) {
    const Memory memory;
    for (std::uint32_t id = 0; id < communicators; ++id) memory.join(id, 2, 0);
    for (int count = 0; count < operations; ++count) {
      proto::Operation& operation = memory.launch(false);
      operation.communicator = communicators;
      operation.launch = 1;
      if (count > 0) operation.flags = 0;
    }
    Jobs jobs("node");
    Figures figures;
    jobs.add(std::make_shared<Process>(0, 1, Greeting{.own_pid = 1}, memory.shared(), kNow));
    jobs.snapshot(kNow, figures);
    model::Duration least = model::Duration::max();
    for (int pass = 0; pass < 5; ++pass) {
      for (std::uint32_t index = 0; index + 1 < communicators; ++index)
        memory.segment->communicators[index].id += 1000;
      const model::Duration before = thread_cpu_time();
      EXPECT_EQ(jobs.snapshot(kNow, figures).jobs.at(0).ranks.at(0).operations.size(), operations);
      least = std::min(least, thread_cpu_time() - before);
    }
    return least;
  };
  EXPECT_LT(cost_of(512, 8000), 3 * (cost_of(512, 1) + cost_of(1, 8000)));
}

TEST_F(Collecting, OneUsersBlockedErrandHoldsUpNoOthers) {
  const auto release = std::make_shared<std::promise<void>>();
  const auto done = std::make_shared<std::promise<void>>();
  const Errands& blocked = jobs.shares().of(0).closings;
  blocked.post([released = release->get_future().share()] { released.wait(); });
  blocked.post([] {});
  std::future<void> finished = done->get_future();
  jobs.shares().of(1).closings.post([done] { done->set_value(); });
  EXPECT_EQ(finished.wait_for(2min), std::future_status::ready);
  EXPECT_GE(blocked.backlog(), 1);
  release->set_value();
}

}  // namespace
}  // namespace ncclwatch::collect
