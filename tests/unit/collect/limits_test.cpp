#include <future>
#include <random>

#include "tests/unit/collect/collecting.h"

namespace ncclwatch::collect {
namespace {

bool is_suspended(const model::Job& job) {
  const std::vector<model::Gap>& gaps = job.ranks.at(0).gaps;
  return !gaps.empty() && gaps[0].what == model::GapKind::all_calls && job.ranks[0].operations.empty();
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
    const std::array<void*, 9> places{&memory.launch(round % 2 == 0),
                                      &segment.communicators,
                                      &segment.ranks,
                                      &segment.channels,
                                      &segment.graph_sites,
                                      &segment.gpu.replays,
                                      &segment.gpu.replay_logs,
                                      &segment.gpu.replay_times,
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
    jobs.quotas().of(0).cpu_debt += 200ms;
    ASSERT_FALSE(is_suspended(snapshot().jobs[0]));
  }
  jobs.quotas().of(0).cpu_debt += 3s;
  EXPECT_TRUE(is_suspended(snapshot().jobs[0]));
  EXPECT_FALSE(is_suspended(snapshot().jobs[1]));
  EXPECT_FALSE(snapshot().jobs[0].ranks[0].exited_at);
  EXPECT_TRUE(is_suspended(snapshot(60s).jobs[0]));
  EXPECT_EQ(snapshot(61s).jobs[0].ranks[0].operations.size(), 1);
  EXPECT_EQ(stats.refused_connections[Refusal::over_limit], 1);
}

// 32 such agents have 1,048,576.
void fill_channels_and_sites(const Memory& memory) {
  memory.join(7, 2, 0);
  memory.used(proto::TableKind::channels) = memory.used(proto::TableKind::graph_sites) = 16384;
}

Environment worker(int rank) {
  return {{"RANK", std::to_string(rank)}, {"MASTER_PORT", "1"}};
}

TEST_F(Collecting, PastTheLimitOnChannelsAndSitesOnlyThatUsersNewestJobIsSuspended) {
  fill_channels_and_sites(memories[0]);
  for (int count = 0; count < 32; ++count) add({}, memories.data());
  EXPECT_TRUE(std::ranges::none_of(snapshot().jobs, is_suspended));

  memories[1].join(8, 2, 0);
  memories[1].used(proto::TableKind::channels) = 1;
  add({}, &memories[1]);
  add({}, memories.data(), 1001);
  const model::Snapshot after = snapshot();
  EXPECT_EQ(std::ranges::count_if(after.jobs, is_suspended), 1);
  EXPECT_EQ(after.jobs.at(32).ranks[0].gaps.at(0).reason,
            "its user's jobs have more than 1048576 channels and graph sites on this node");
}

TEST_F(Collecting, AJobIsSuspendedAndResumedAsAWhole) {
  const auto seen_ranks = [this](Duration later) {
    return std::ranges::count_if(snapshot(later).jobs.back().ranks,
                                 [](const model::Rank& rank) { return !rank.communicators.empty(); });
  };
  fill_channels_and_sites(memories[0]);
  const auto older = add({}, memories.data());
  for (int rank = 0; rank < 32; ++rank) add(worker(rank), memories.data());
  EXPECT_EQ(seen_ranks(1s), 0);

  older->exited_at = kNow;
  memories[1].join(7, 2, 1);
  snapshot(2s);
  add(worker(32), &memories[1]);
  EXPECT_EQ(seen_ranks(30s), 0);
  EXPECT_EQ(seen_ranks(61s), 33);
}

TEST_F(Collecting, RanksThatHaveExitedCountButGiveWayToRunningOnes) {
  const auto communicators = [this] {
    std::vector<std::size_t> counts;
    const model::Snapshot taken = snapshot();
    for (const model::Rank& rank : taken.jobs.at(0).ranks) counts.push_back(rank.communicators.size());
    return counts;
  };
  for (int id = 0; id < 1024; ++id) memories[0].join(id, 1, 0);
  add(worker(0), memories.data());
  for (int rank = 1; rank < 32; ++rank) add(worker(rank), memories.data())->exited_at = kNow;
  snapshot();
  std::vector<std::size_t> expected(32, 1024);
  EXPECT_EQ(communicators(), expected);

  add(worker(32), memories.data());
  expected.insert(expected.begin() + 31, 0);
  EXPECT_EQ(communicators(), expected);
}

TEST_F(Collecting, ANewerJobGivesWayToTheExitedRanksOfAnOlderOne) {
  for (int id = 0; id < 1024; ++id) memories[0].join(id, 1, 0);
  add(worker(0), memories.data());
  for (int rank = 1; rank < 32; ++rank) add(worker(rank), memories.data())->exited_at = kNow;
  snapshot();
  memories[1].join(1000, 2, 0);
  add({}, &memories[1]);
  const model::Snapshot after = snapshot();
  EXPECT_EQ(after.jobs.at(0).ranks.back().communicators.size(), 1024);
  EXPECT_TRUE(is_suspended(after.jobs.at(1)));
}

TEST_F(Collecting, ProcessesThatOnlyACommunicatorJoinsAreSuspendedTogether) {
  fill_channels_and_sites(memories[0]);
  for (int rank = 0; rank < 31; ++rank) add(worker(rank), memories.data());
  for (const int rank : {0, 1}) {
    const Memory& memory = memories[1 + rank];
    memory.join(8, 2, rank);
    memory.used(proto::TableKind::channels) = memory.used(proto::TableKind::graph_sites) = 16384;
    add({}, &memory);
  }
  snapshot();
  const model::Snapshot after = snapshot();
  ASSERT_EQ(after.jobs.size(), 2);
  ASSERT_EQ(after.jobs[1].ranks.size(), 2);
  for (const model::Rank& rank : after.jobs[1].ranks) EXPECT_TRUE(rank.communicators.empty());
}

TEST_F(Collecting, DestroyedCommunicatorsCountAgainstNoLimitAndOnlyTheNewestAreKept) {
  const Memory& memory = memories[0];
  for (int id = 0; id < 2048; ++id) {
    memory.join(id, 1, 0);
    memory.segment->communicators[id].left_at = kNow.time_since_epoch().count() + id;
    if (id != 0) memory.segment->communicators[id].state = proto::CommState::leaving;
  }
  for (int rank = 0; rank < 32; ++rank) add(worker(rank), &memory);
  const std::vector<model::Communicator> kept = snapshot().jobs.at(0).ranks.at(31).communicators;
  ASSERT_EQ(kept.size(), 1 + 512);
  EXPECT_EQ(kept.front().state, model::CommState::ready);
  EXPECT_EQ(kept[1].id, model::CommId{2048 - 512});
}

// As the clients of a server do. They would otherwise use up their user's processes.
TEST_F(Collecting, AJobForgetsMostOfThoseThatJoinedItByACommunicatorAndExited) {
  memories[0].join(7, 1000, 0);
  const auto server = add({}, memories.data());
  memories[1].join(7, 1000, 0);
  for (int client = 1; client <= 150; ++client) {
    memories[1].segment->communicators[0].rank = client;
    add({}, &memories[1])->exited_at = kNow;
    ASSERT_EQ(snapshot().jobs.at(0).ranks.size(), 1 + std::min(client, 128));
  }

  memories[2].join(7, 1000, 151);
  add({}, &memories[2]);
  server->exited_at = kNow + 1s;
  EXPECT_EQ(snapshot().jobs.at(0).ranks.at(0).pid, server->pid);
}

TEST_F(Collecting, SizesOver262144AreIgnored) {
  memories[0].join(7, 262'144, 0);
  memories[0].join(8, 262'145, 0);
  add({}, memories.data());
  EXPECT_EQ(only_rank().communicators.size(), 1);
  for (const auto& [claimed, kept] : {std::pair("262144", 262'144), std::pair("262145", 0)})
    EXPECT_EQ(placement_of({.environment = {{"RANK", "0"}, {"WORLD_SIZE", claimed}}}).job.world_size, kept);
}

// Attempts are compared for every pair of processes.
TEST(Placement, LongValuesMakeNoLongAttempt) {
  const auto attempt_at = [](const std::string& host) {
    return placement_of({.environment = {{"RANK", "0"}, {"MASTER_PORT", "1"}, {"MASTER_ADDR", host}}})
        .attempt;
  };
  EXPECT_NE(attempt_at(std::string(252, 'h') + "1"), attempt_at(std::string(252, 'h') + "2"));
  EXPECT_LT(attempt_at(std::string(30'000, 'h')).size(), 300);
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
  EXPECT_EQ(stats.lost_records, 64 * (8000 - 1024));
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
    Stats stats;
    jobs.add(std::make_shared<Process>(0, 1, ParsedHello{.own_pid = 1}, memory.shared(), kNow));
    jobs.snapshot(kNow, stats);
    Duration least = Duration::max();
    for (int pass = 0; pass < 5; ++pass) {
      for (std::uint32_t index = 0; index + 1 < communicators; ++index)
        memory.segment->communicators[index].id += 1000;
      const Duration before = thread_cpu_time();
      EXPECT_EQ(jobs.snapshot(kNow, stats).jobs.at(0).ranks.at(0).operations.size(), operations);
      least = std::min(least, thread_cpu_time() - before);
    }
    return least;
  };
  EXPECT_LT(cost_of(512, 8000), 3 * (cost_of(512, 1) + cost_of(1, 8000)));
}

TEST_F(Collecting, OneUsersBlockedTaskHoldsUpNoOthers) {
  const auto release = std::make_shared<std::promise<void>>();
  const auto done = std::make_shared<std::promise<void>>();
  const TaskQueue& blocked = jobs.quotas().of(0).closings;
  blocked.post([released = release->get_future().share()] { released.wait(); });
  blocked.post([] {});
  std::future<void> finished = done->get_future();
  jobs.quotas().of(1).closings.post([done] { done->set_value(); });
  EXPECT_EQ(finished.wait_for(2min), std::future_status::ready);
  EXPECT_GE(blocked.backlog(), 1);
  release->set_value();
}

}  // namespace
}  // namespace ncclwatch::collect
