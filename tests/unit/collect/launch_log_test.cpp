#include <random>

#include "daemon/collect/brief_launches.h"
#include "lib/model/past_launches.h"
#include "tests/unit/collect/collecting.h"

namespace ncclwatch::collect {
namespace {

using model::Fingerprint;

class LaunchLogs : public Collecting {
 protected:
  LaunchLogs() {
    memory.join(7, 1, 0);
    add({}, &memory);
  }

  // Launches so many, whose counts repeat after `period`, and lets a tick pass.
  model::Rank after_launching(int launches, std::uint64_t period = 1000) {
    for (; launches > 0; --launches) memory.launch(true).arguments.count = 1 + total++ % period;
    return snapshot(elapsed += 100ms).jobs.at(0).ranks.at(0);
  }
  model::Rank at_rest() {
    after_launching(0);
    return after_launching(0);
  }

  const Memory& memory = memories[0];
  std::uint64_t total = 0;
  Duration elapsed{};
};

TEST_F(LaunchLogs, ReachFarBeyondTheListedOperationsOnceTheRankRests) {
  for (int tick = 0; tick < 15; ++tick) EXPECT_EQ(after_launching(2000).past.packed, "");
  const model::Rank rank = at_rest();
  const std::vector<Fingerprint> launches = model::unpack_launches(rank.past.packed);
  ASSERT_EQ(launches.size(), 30'000);
  EXPECT_EQ(rank.past.last, rank.operations.back().launch);
  EXPECT_EQ(launches[999], model::fingerprint({&rank.operations.back(), 1}));
  EXPECT_NE(launches[998], launches[999]);
  EXPECT_LT(rank.past.packed.size(), 5100);
}

TEST_F(LaunchLogs, AreMadeWhileOtherLaunchesPassOneThatIsHeldUp) {
  after_launching(500);
  memory.launch(false).started_at = 1;
  EXPECT_EQ(after_launching(10).past.last, 511);
  EXPECT_EQ(after_launching(10).past.last, 511);
}

TEST_F(LaunchLogs, StayWithinTheirBounds) {
  for (int tick = 0; tick < 40; ++tick) after_launching(2000);
  EXPECT_GT(model::unpack_launches(at_rest().past.packed).size(), model::kMaxPastLaunches / 2);
  for (int tick = 0; tick < 10; ++tick) after_launching(2000, UINT32_MAX);
  const std::string packed = at_rest().past.packed;
  EXPECT_LE(packed.size(), model::kMaxPackedBytes);
  EXPECT_GT(model::unpack_launches(packed).size(), 6000);
}

TEST_F(LaunchLogs, StartOverWhenRecordsWereLost) {
  after_launching(500);
  after_launching(proto::kOperations + 1);
  after_launching(300);
  EXPECT_EQ(model::unpack_launches(at_rest().past.packed).size(), 300);
}

TEST(BriefLaunches, GiveBackWhatWasAddedAndKept) {
  for (const unsigned kinds : {1, 255, 256, 257, 100'000}) {
    BriefLaunches brief;
    BriefLaunches::Columns plain;
    unsigned added = 0;
    for (const std::ptrdiff_t kept : {4096, 9000, 4097, 0, 1, 256}) {
      for (int launch = 0; launch < 8192; ++launch, ++added) {
        // Kinds differ in either half.
        brief.add(plain.fingerprints.emplace_back(added % kinds / 2),
                  plain.sites.emplace_back(added % kinds % 2));
      }
      brief.keep_last(kept);
      plain.fingerprints.erase(plain.fingerprints.begin(), plain.fingerprints.end() - kept);
      plain.sites.erase(plain.sites.begin(), plain.sites.end() - kept);
      ASSERT_EQ(brief.columns().fingerprints, plain.fingerprints) << kinds;
      ASSERT_EQ(brief.columns().sites, plain.sites) << kinds;
    }
  }
}

TEST(PastLaunches, UnpackAsTheyWerePacked) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (const unsigned kinds : {1, 2, 3, 1000}) {
    std::vector<Fingerprint> launches(50'000);
    for (std::size_t at = 0; at < launches.size(); ++at)
      launches[at] = at < 10'000 ? random() % kinds : launches[at - 10'000];
    EXPECT_EQ(model::unpack_launches(model::pack_launches(launches).value()), launches) << kinds;
  }
}

TEST(PastLaunches, AreEmptyIfDamaged) {
  EXPECT_EQ(model::unpack_launches("AAAAB*AABAAC").size(), 3);
  for (const char* text : {"AAAA", "AAAA!", "*AABAAB", "AAAAB*AACAAB", "AAAAB*AAB", "AAAAB*AAB___"})
    EXPECT_TRUE(model::unpack_launches(text).empty()) << text;
}

}  // namespace
}  // namespace ncclwatch::collect
