// What the marks that the GPU writes tell, on streams and in graphs.
#include <gmock/gmock.h>

#include "tests/unit/collect/collecting.h"

namespace ncclwatch::collect {
namespace {

using testing::ElementsAre;

// Two launches on two communicators, of which the GPU has reached both.
class TwoLaunches : public Collecting {
 protected:
  TwoLaunches() {
    memory.join(7, 2, 0);
    memory.join(8, 2, 0);
    for (const std::uint16_t index : {0, 1}) {
      proto::Operation& operation = memory.launch(false);
      operation.communicator = index + 1;
      operation.stream = 64;
      operation.stream_marks = index;
      memory.segment->gpu.streams[index].started = operation.launch;
    }
    add({}, &memory);
  }

  std::vector<bool> pending() {
    std::vector<bool> all;
    for (const model::Operation& operation : only_rank().operations) all.push_back(is_pending(operation));
    return all;
  }

  const Memory& memory = memories[0];
  proto::Operation& second = memory.segment->operations[2];
};

TEST_F(TwoLaunches, WithoutThePollerAStartCompletesWhatIsEarlierOnItsStream) {
  EXPECT_THAT(pending(), ElementsAre(false, true));
}

TEST_F(TwoLaunches, ALaunchThatHasNotStartedCompletesNothing) {
  memory.segment->gpu.streams[1].started = 0;
  EXPECT_THAT(pending(), ElementsAre(true, true));
}

TEST_F(TwoLaunches, AStartOnAnotherStreamCompletesNothing) {
  second.stream = 128;
  EXPECT_THAT(pending(), ElementsAre(true, true));
}

TEST_F(TwoLaunches, CallsOfTwoThreadsThatOverlapHaveNoOrder) {
  second.thread = 5;
  EXPECT_THAT(pending(), ElementsAre(true, true));
}

TEST_F(TwoLaunches, APollerThatRunsIsLeftToTell) {
  memory.segment->header.polled_at = (kNow + 1s).time_since_epoch().count();
  EXPECT_THAT(pending(), ElementsAre(true, true));
}

TEST_F(TwoLaunches, APollerThatIsBackHasTheLastWord) {
  EXPECT_THAT(pending(), ElementsAre(false, true));
  memory.segment->header.polled_at = (kNow + 2s).time_since_epoch().count();
  EXPECT_TRUE(is_pending(snapshot(2s).jobs.at(0).ranks.at(0).operations.at(0)));
}

TEST_F(Collecting, ReplaysOfAFreedSiteLeaveNoGapInTheList) {
  proto::Segment& segment = *memories[0].segment;
  memories[0].join(7, 2, 0);
  memories[0].used(proto::TableKind::graph_sites) = 2;
  for (const std::uint32_t site : {0, 1})
    segment.graph_sites[site] = {
        .length = 1, .communicator = 1, .ordinal = site + 1, .arguments = {.peer = -1}};
  add({}, memories.data());
  EXPECT_TRUE(only_rank().operations.empty());

  proto::ReplayLog& log = segment.gpu.replay_logs[0];
  for (const std::uint64_t site : {0, 0, 1, 0}) {
    proto::ReplayMarks& marks = segment.gpu.replays[site];
    marks.completed = ++marks.started;
    log.entries[++log.newest] = marks.started << proto::kReplaySiteBits | site;
  }
  segment.graph_sites[1] = {};
  segment.header.sweeps = 2;
  const model::Rank rank = snapshot(2s).jobs.at(0).ranks.at(0);
  ASSERT_EQ(rank.operations.size(), 1);
  EXPECT_EQ(rank.operations[0].seq, 3);
}

TEST_F(Collecting, AReplayHasItsOwnLengthOrNone) {
  proto::Segment& segment = *memories[0].segment;
  memories[0].join(7, 2, 0);
  memories[0].used(proto::TableKind::graph_sites) = 1;
  segment.graph_sites[0] = {.length = 1, .communicator = 1, .ordinal = 1, .arguments = {.peer = -1}};
  segment.gpu.replays[0] = {.started = 3, .completed = 3};
  proto::ReplayLog& log = segment.gpu.replay_logs[0];
  for (const std::uint64_t replay : {1, 2, 3}) log.entries[++log.newest] = replay << proto::kReplaySiteBits;
  auto& times = segment.gpu.replay_times[0].entries;
  times[1] = std::uint64_t{1} << proto::kReplayTimeBits | 41'600;
  times[2] = (2 + proto::kReplayTimesLength) << proto::kReplayTimeBits | 9'000;  // A later one's.
  add({}, memories.data());
  std::vector<std::uint32_t> lengths;
  for (const model::Operation& replay : only_rank().operations) lengths.push_back(replay.gpu_time_us);
  EXPECT_EQ(lengths, (std::vector<std::uint32_t>{42, 0, 0}));
}

TEST_F(Collecting, AReusedPlaceStandsForItsNewSite) {
  proto::Segment& segment = *memories[0].segment;
  memories[0].join(7, 2, 0);
  memories[0].used(proto::TableKind::graph_sites) = memories[0].used(proto::TableKind::channels) = 1;
  segment.graph_sites[0] = {
      .length = 1, .communicator = 1, .ordinal = 1, .arguments = {.count = 5, .peer = -1}};
  segment.gpu.replays[0] = {.started = 3, .completed = 2};
  add({}, memories.data());
  EXPECT_EQ(only_rank().operations.at(0).seq, 3);

  segment.header.sweeps = 2;
  segment.channels[0] = {.communicator = 1, .peer = -1, .replayed = 4};
  segment.graph_sites[0] = {
      .length = 1, .communicator = 1, .ordinal = 2, .arguments = {.count = 6, .peer = -1}, .base = 4};
  segment.gpu.replays[0] = {.started = 5, .completed = 4};
  const model::Rank rank = only_rank();
  ASSERT_EQ(rank.operations.size(), 1);
  const model::Operation& replay = rank.operations[0];
  EXPECT_EQ(std::tuple(replay.graph_site, replay.seq, replay.count, is_pending(replay)),
            std::tuple(2, 1, 6, true));
  EXPECT_EQ(find_position(rank.communicators.at(0), {.graph_site = 1}), nullptr);
  const model::Position total = total_in(rank.communicators[0], {});
  EXPECT_EQ(std::pair(total.issued, total.completed), (std::pair<std::uint64_t, std::uint64_t>(5, 4)));
}

TEST_F(Collecting, ManySitesAreListedAsRuns) {
  constexpr std::uint32_t kSites = 10'000;
  proto::Segment& segment = *memories[0].segment;
  memories[0].join(7, 2, 0);
  memories[0].used(proto::TableKind::graph_sites) = kSites;
  for (std::uint32_t index = 0; index < kSites; ++index) {
    // Sends and receives in turn. The first half has been replayed once more.
    const auto type = index % 2 == 0 ? proto::OpType::Send : proto::OpType::Recv;
    segment.graph_sites[index] = {
        .length = 1, .communicator = 1, .ordinal = index / 2 + 1, .arguments = {.peer = 1, .type = type}};
    const std::uint64_t replays = index < kSites / 2 ? 2 : 1;
    segment.gpu.replays[index] = {replays, replays};
  }
  add({}, memories.data());
  const model::Communicator view = only_rank().communicators.at(0);
  EXPECT_EQ(view.positions.size(), 4);
  std::vector<std::uint64_t> issued;
  for (const std::uint32_t site : {0, 1, 2500, 2501, 5000, 5001})
    issued.push_back(position_in(view, {model::Lane::recv, 1, site}).issued);
  EXPECT_THAT(issued, ElementsAre(0, 2, 2, 1, 1, 0));
  EXPECT_EQ(total_in(view, {model::Lane::send, 1}).completed, 7500);
}

}  // namespace
}  // namespace ncclwatch::collect
