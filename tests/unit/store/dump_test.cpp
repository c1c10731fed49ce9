#include <gmock/gmock.h>
#include <unistd.h>

#include <algorithm>
#include <future>
#include <latch>
#include <set>

#include "lib/judge/dumps/reanalyze.h"
#include "lib/judge/judge.h"
#include "lib/model/json.h"
#include "lib/report/report.h"
#include "lib/store/folders.h"
#include "lib/store/recorder.h"
#include "lib/store/store.h"
#include "lib/store/unfinished.h"
#include "tests/unit/judge/scene.h"

// An incident as it is stored, read back and shown.
namespace ncclwatch::test {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::ThrowsMessage;

Incident incident_of(const Scene& scene) {
  const Time now = scene.stopped_at + 62s;
  const Snapshot snapshot{"node", now, 1'798'168'032s - scene.stopped_at.time_since_epoch() + 1ms};
  const Job job = scene.job_after(62s);
  judge::IncidentIds ids;
  const Ruling ruling =
      judge::Judge(ids).capture({job, Policy(), now, snapshot.wall_offset}, scene.verdict_after(62s));
  return store::incident_of(ruling, snapshot, job, Policy());
}

Scene stuck_loader() {
  Scene scene(4, "*: 3x AllGather 25000000 bf16; sync\n0,1,3: AllGather 25000000 bf16");
  for (Rank& rank : scene.job.ranks) {
    const auto own_code =
        PythonFrame::from_text(rank.rank == 2 ? "/job/train.py:88 next_batch" : "/job/train.py:214 step");
    rank.evidence->stacks = {
        {rank.pid, rank.pid, {{"read", "libc.so.6"}}, {{"/v/site-packages/torch/a.py", 1, "f"}, own_code}}};
  }
  scene.evidence(2).children = {{7, 7, "worker", ThreadState::uninterruptible, "rpc_wait", Wait::file_read,
                                 "/data/a.tar", "/data (nfs)"}};
  scene.evidence(2).stacks.push_back({7, 7, {}, {{"/job/data.py", 5, "load"}}});
  scene.job.nodes = {{.node = "node", .gaps = {{GapKind::kernel_log, "permission denied"}}}};
  return scene;
}

TEST(Report, LeadsWithTenLinesToActOn) {
  EXPECT_EQ(report::summary(incident_of(stuck_loader()), "/dumps/x"),
            R"(HANG     job 42: no progress since 03:07:12 UTC, 4 GPUs idle
CULPRIT  rank 2 on node, pid 102, GPU 2
CAUSE    host_stuck: rank 2 has not called AllGather; it has a child, pid 7, that is blocked reading /data/a.tar on /data (nfs)
PROOF    no progress for 62 s; state D in rpc_wait, 0% CPU, 0 bytes/s of I/O
WAITING  ranks 0-1,3 in AllGather #4 (25000000 x bf16)
WHERE    rank 2: /job/train.py:88 next_batch; child 7: /job/data.py:5 load; ranks 0-1,3: /job/train.py:214 step
CHECKED  no mismatch, no dead rank; not observed: kernel log
NEXT     check the mount /data (nfs) from node; requeue without that node if only it is affected
ACTION   nothing was killed
DUMP     /dumps/x
)");
}

TEST(Report, PrintsIdenticalStacksOnceAndSaysWhyEvidenceIsMissing) {
  EXPECT_THAT(report::full_report(incident_of(stuck_loader()), ""),
              AllOf(HasSubstr("Stack of ranks 0-1,3, main thread"), Not(HasSubstr("Stack of rank 1")),
                    HasSubstr("kernel log: permission denied")));
}

TEST(Report, WithoutPythonNamesTheCallIntoCudaOrTheProgramsOwnFunction) {
  Scene scene(2, "0: AllReduce 8 f32");
  scene.evidence(0).stacks = {
      {100, 100, {{"?", "libcuda.so.1"}, {"cudaStreamSynchronize", "libcudart.so.13"}, {"main", "train"}}}};
  scene.evidence(1).stacks = {
      {101, 101, {{"read", "libc.so.6"}, {"(anonymous namespace)::load(int, long)", "train"}}}};
  EXPECT_THAT(report::summary(incident_of(scene), ""),
              HasSubstr("rank 1: load (train); rank 0: cudaStreamSynchronize (libcudart.so.13)\n"));
}

TEST(Report, ShowsAMismatchSideBySideAndADeadlockAsACycle) {
  EXPECT_THAT(
      report::full_report(incident_of(Scene(3, "1: AllReduce 8 f64\n0,2: AllReduce 8 f32")), ""),
      AllOf(HasSubstr("rank 1              ranks 0,2\n"), HasSubstr("type       f64                 f32\n")));
  EXPECT_THAT(report::full_report(incident_of(Scene(2, "0: Recv 8 f32 peer=1\n1: Recv 8 f32 peer=0")), ""),
              AllOf(HasSubstr("rank 0 waits for rank 1 in Recv #1"),
                    HasSubstr("rank 1 waits for rank 0 in Recv #1")));
}

TEST(Report, AJobsTextCannotForgeALineOrDriveTheTerminal) {
  Scene scene = stuck_loader();
  scene.job.info.name = scene.job.ranks[2].program = "é\nCULPRIT\x1b[2J\xc2\x9b";
  const Incident incident = incident_of(scene);
  EXPECT_EQ(std::ranges::count(report::summary(incident, "/d"), '\n'), 10);
  EXPECT_THAT(report::headline(incident), HasSubstr("é\\x0aCULPRIT\\x1b[2J\\x9b"));
  EXPECT_THAT(report::full_report(incident, ""), Not(HasSubstr("\x1b")));
}

TEST(Json, ReadsBackWholeAndGivesTheSameVerdict) {
  const std::string text = report::json_report(incident_of(stuck_loader()));
  EXPECT_THAT(text, HasSubstr(R"("operation":{"type":"AllGather","seq":4,"count":25000000,"dtype":"bf16")"));
  Incident loaded = incident_from_json(text);
  EXPECT_EQ(report::json_report(loaded), text);
  loaded.verdict = {};
  EXPECT_EQ(report::json_report(judge::reanalyze(loaded)), text);
}

TEST(Json, KeepsAJobsTextAndTheLargestNumbers) {
  Incident incident = incident_of(stuck_loader());
  Rank& rank = incident.ranks[0];
  rank.program = "é\",\n\\{[";
  rank.environment = {{"NCCL_\"{", "["}, {"NCCL_EMPTY", ""}};
  rank.operations.back().stream = UINT64_MAX;
  const Rank loaded = incident_from_json(report::json_report(incident)).ranks[0];
  EXPECT_EQ(loaded.program, rank.program);
  EXPECT_EQ(loaded.environment, rank.environment);
  EXPECT_EQ(loaded.operations.back().stream, UINT64_MAX);
}

TEST(Json, HasTheCauseBesideItsSentences) {
  const std::string text = report::json_report(incident_of(stuck_loader()));
  EXPECT_THAT(text, AllOf(HasSubstr(R"("cause":{"HostStuck":)"), HasSubstr(R"("culprits":[2])"),
                          HasSubstr(R"("next_step":"check the mount /data (nfs) from node;)")));
  Verdict verdict = incident_from_json(text).verdict;
  const Words recorded = std::exchange(verdict.recorded, std::nullopt).value();
  EXPECT_EQ(words_of(verdict).proof, recorded.proof);
}

TEST(Json, SaysWhoseFaultItIsOnlyWhereTheEvidenceTells) {
  const auto blocked = [](ThreadEvidence thread) {
    return cause::HostStuck{{.state = HostState::blocked, .thread = std::move(thread)}};
  };
  const Note fell_off = note::GpuLog{1, {.number = 79}};
  const cause::RankLeft crashed{{.exit = {.code = 1}}};
  const std::vector<std::pair<Verdict, std::string>> cases{
      {{.cause = cause::Mismatch{}}, "job"},
      {{.cause = blocked({.wait = Wait::lock})}, "job"},
      {{.cause = blocked({.wait = Wait::socket})}, "unknown"},
      {{.cause = blocked({.wait = Wait::file_read, .mount = "/data (nfs)"})}, "infrastructure"},
      {{.cause = crashed}, "job"},
      {{.blame = blame::Ranks{{1}}, .cause = crashed, .notes = {fell_off}}, "infrastructure"},
      {{.blame = blame::Ranks{{2}}, .cause = crashed, .notes = {fell_off}}, "job"},
      {{.cause = cause::RankLeft{{.exit = {.signal = 9}}}}, "unknown"},
      {{.cause = cause::DeviceStuck{}}, "unknown"},
      {{.cause = cause::NeverFinishes{}}, "infrastructure"},
      {{.cause = cause::NeverFinishes{}, .explanation = explanation::MixedSettings{}}, "job"},
      {{.cause = cause::AbsentNodes{Absence::lost}}, "infrastructure"},
      {{.cause = cause::AbsentNodes{Absence::unwatched}}, "unknown"}};
  for (const auto& [verdict, fault] : cases) {
    Incident incident;
    incident.verdict = verdict;
    EXPECT_THAT(to_json(incident, {}, {}), testing::HasSubstr(R"("fault":")" + fault + '"'));
  }
}

TEST(Json, StaysReadableWhateverTheVerdictsAge) {
  for (const Duration age : {Duration(-1s), Duration(std::chrono::years(56))}) {
    Incident incident = incident_of(stuck_loader());
    incident.verdict.age = age;
    EXPECT_NO_THROW(incident_from_json(report::json_report(incident)));
  }
}

TEST(Json, ToleratesEditorsAndLaterFields) {
  const std::string text = report::json_report(incident_of(stuck_loader()));
  EXPECT_EQ(report::json_report(
                incident_from_json("\xEF\xBB\xBF{\r\n\t\"later\": [1],\r\n" + text.substr(1) + "\r\n")),
            text);
}

TEST(Json, NamesWhatIsWrong) {
  const auto refuses = [](const std::string& text, const std::string& cause) {
    EXPECT_THAT([&] { incident_from_json(text); }, ThrowsMessage<std::runtime_error>(HasSubstr(cause)))
        << text;
  };
  refuses("", "it is empty");
  refuses("[]", "not an object");
  refuses(R"({"schema": 1})", "\"id\" is missing");
  refuses(R"({"schema": 2, "id": "a", "verdict": {}, "ranks": []})", "schema 2");
  refuses(R"({"schema": 1, "id": "a", "verdict": {}, "ranks": [{"pid": "x"}]})", "ranks[0].pid");
  refuses(R"({"schema": 1, "id": "a", "verdict": {"since": "today"}, "ranks": []})", "verdict.since");
}

TEST(Durations, NeedAUnit) {
  EXPECT_EQ(parse_duration("500ms"), 500ms);
  EXPECT_EQ(parse_duration("1.5 s"), 1500ms);
  EXPECT_EQ(parse_duration("2m"), 120s);
  for (const char* bad : {"", "10", "s", "-1s", "1e3s", "nans", "10 sec", "9999999h"}) {
    EXPECT_FALSE(parse_duration(bad)) << bad;
  }
}

TEST(Store, KeepsOneFolderForAnIncidentAndFindsItFromAnyLevel) {
  const fs::path dumps = fs::path(testing::TempDir()) / ("dumps-" + std::to_string(getpid()));
  Incident incident = incident_of(stuck_loader());
  const fs::path folder = store::new_folder(dumps, incident);
  store::store(folder, incident, "first");
  incident.node = "renamed";
  store::store(folder, incident, "second");

  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 2);
  EXPECT_EQ(fs::status(folder).permissions() & fs::perms::others_all, fs::perms::none);
  for (const fs::path& path : {dumps, folder, folder / "incident.json"}) {
    EXPECT_THAT(store::find_dumps(path), testing::ElementsAre(folder / "incident.json"));
  }
  EXPECT_EQ(store::load(folder / "incident.json").node, "renamed");
  EXPECT_THAT([&] { store::load(folder / "report.txt"); },
              ThrowsMessage<std::runtime_error>(HasSubstr("report.txt")));
  EXPECT_THAT([&] { store::claim_folder(folder / "report.txt", incident); },
              ThrowsMessage<std::runtime_error>(HasSubstr("cannot create")));
  fs::remove_all(dumps);
  EXPECT_THAT([&] { store::find_dumps(dumps); },
              ThrowsMessage<std::runtime_error>(HasSubstr("No such file")));
}

TEST(Store, KeepsTheNewestClocksOnlyWhileAnIncidentIsOpen) {
  const fs::path dump_dir = fs::path(testing::TempDir()) / ("clocks-" + std::to_string(getpid()));
  const store::UnfinishedDumps dumps(dump_dir, "node", "socket");
  Incident incident;
  incident.id = "first";
  const Time now(100s);
  dumps.begin_write(incident);
  EXPECT_FALSE(dumps.read_clocks(incident.id, 1h));

  dumps.write_clocks(incident.id, {now - 1s, {.signs = {{.rank = 0}, {.rank = 1}}}}, 1h);
  dumps.write_clocks(incident.id, {now, {.signs = {{.rank = 1, .any_at = now - 7s}}}}, 1h);
  const store::Clocks clocks = dumps.read_clocks(incident.id, 1h).value();
  EXPECT_EQ(clocks.read_at, now);
  ASSERT_EQ(clocks.history.signs.size(), 1);
  EXPECT_EQ(clocks.history.signs[0].any_at, now - 7s);

  incident.resolved_at = now;
  dumps.end_write(incident);
  dumps.write_clocks(incident.id, clocks, 1h);
  EXPECT_TRUE(fs::is_empty(dump_dir));
  fs::remove_all(dump_dir);
}

class Folders : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(dumps); }
  std::string claim(const std::string& node) const {
    return store::claim_folder(dumps, {{.id = "id"}, {}, {.node = node}}).lexically_relative(dumps);
  }

  fs::path dumps = fs::path(testing::TempDir()) / ("folders-" + std::to_string(getpid()));
};

TEST_F(Folders, OfNodesThatComeAtOnceExactlyOneGetsThePlainName) {
  for (int round = 0; round < 50; ++round) {
    std::latch start(4);
    std::vector<std::future<std::string>> claims;
    for (const char* node : {"a", "b", "c", "d"}) {
      claims.push_back(std::async(std::launch::async, [&, node] {
        start.arrive_and_wait();
        return claim(node);
      }));
    }
    std::set<std::string> names;
    for (auto& each : claims) names.insert(each.get());
    ASSERT_EQ(names.size(), 4);
    ASSERT_TRUE(names.contains("id"));
    fs::remove_all(dumps);
  }
}

TEST_F(Folders, ANodeKeepsItsFolderWhateverItIsCalled) {
  EXPECT_EQ(claim("a"), "id");
  std::map<std::string, std::string> folders;
  for (const std::string node : {"b", "../b", "b\nid", "b%0Aid", "\xc3\xa9"}) folders[node] = claim(node);
  for (const char* end : {"1", "2"})
    folders[std::string(300, '/') + end] = claim(std::string(300, '/') + end);
  EXPECT_EQ(folders["b"], "id.b");
  EXPECT_EQ(std::distance(fs::directory_iterator(dumps), {}), folders.size() + 1);
  fs::remove_all(dumps / "id");
  for (const auto& [node, folder] : folders) {
    EXPECT_EQ(claim(node), folder);
    EXPECT_EQ(store::find_folder(dumps, "id", node), dumps / folder);
  }
}

TEST_F(Folders, ADumpWithoutAClaimIsItsNodes) {
  const Incident earlier{{.id = "id"}, {}, {.node = "a"}};
  store::store(store::new_folder(dumps, earlier), earlier, "");
  EXPECT_EQ(store::new_folder(dumps, {{.id = "id"}, {}, {.node = "c"}}), dumps / "id.c");
  EXPECT_EQ(claim("b"), "id.b");
  EXPECT_EQ(claim("a"), "id");
  EXPECT_EQ(store::find_folder(dumps, "id", "d"), std::nullopt);
}

}  // namespace
}  // namespace ncclwatch::test
