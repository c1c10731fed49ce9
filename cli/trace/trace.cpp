#include "cli/trace/trace.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <boost/json/serialize.hpp>
#include <set>

#include "cli/output.h"
#include "cli/trace/clocks.h"
#include "cli/trace/tracks.h"
#include "lib/base/text.h"

namespace ncclwatch::cli {
namespace {

namespace json = boost::json;

// A dump's world size is not to be trusted with memory.
constexpr int kMaxRanks = 1 << 20;

struct Process {
  int rank = 0;
  std::string name;
  std::vector<Track> tracks;
};

std::vector<Process> processes_of(const Views& views) {
  std::vector<Process> processes;
  for (const model::Incident& view : views) {
    const report::GroupNames groups(view);
    for (const model::Rank& rank : view.ranks) {
      processes.push_back(
          {rank.rank, fmt::format("rank {} ({}{})", rank.rank, view.node, rank.exited_at ? ", exited" : ""),
           tracks_of(rank, groups, view.captured_at)});
    }
  }
  std::ranges::stable_sort(processes, {}, &Process::rank);
  return processes;
}

Time origin_of(const std::vector<Process>& processes, Time latest) {
  for (const Process& process : processes) {
    for (const Track& track : process.tracks) latest = std::min(latest, track.slices.front().start);
  }
  return latest;
}

std::vector<int> missing_ranks(const Views& views) {
  std::set<int> seen;
  for (const model::Incident& view : views) {
    for (const model::Rank& rank : view.ranks) seen.insert(rank.rank);
  }
  std::vector<int> missing;
  for (int rank = 0; rank < std::min(views.front().job.world_size, kMaxRanks); ++rank) {
    if (!seen.contains(rank)) missing.push_back(rank);
  }
  return missing;
}

// What the reader must know of this trace in particular. `shared` is from line_up.
std::vector<std::string> remarks_on(const Views& views, const std::vector<std::size_t>& shared) {
  std::vector<std::string> remarks;
  if (const std::vector<int> missing = missing_ranks(views); !missing.empty())
    remarks.push_back(fmt::format("the trace lacks {}, of which no node gave a record", name_ranks(missing)));
  std::vector<std::string> unaligned;
  for (std::size_t at = 1; at < views.size(); ++at) {
    if (shared[at] == 0) unaligned.push_back(views[at].node);
  }
  if (!unaligned.empty()) {
    remarks.push_back(fmt::format(
        "no shared collective lines up {} with {}; times there are off by a message's delay through etcd, or "
        "in dumps by the difference between the clocks",
        name_nodes(unaligned), views.front().node));
  }
  return remarks;
}

class Printer {
 public:
  explicit Printer(Time origin) : origin_(origin) {}

  // Perfetto wants each thread's id to be unique in the trace, and unlike that of any process.
  void print(const Process& process) {
    const int pid = ++last_id_;
    describe("process_name", pid, pid, {{"name", process.name}});
    describe("process_sort_index", pid, pid, {{"sort_index", pid}});
    for (const Track& track : process.tracks) {
      const int tid = ++last_id_;
      describe("thread_name", pid, tid, {{"name", track.name}});
      describe("thread_sort_index", pid, tid, {{"sort_index", tid}});
      for (const Slice& slice : track.slices) {
        print({{"ph", "X"},
               {"cat", "nccl"},
               {"name", slice.name},
               {"pid", pid},
               {"tid", tid},
               {"ts", stamp(slice.start)},
               {"dur", stamp(slice.end) - stamp(slice.start)},
               {"args", slice.args}});
      }
    }
  }

  void print(const json::object& event) {
    fmt::print("{}{}", std::exchange(separator_, ",\n"), json::serialize(event));
  }

 private:
  void describe(const char* what, int pid, int tid, const json::object& args) {
    print({{"ph", "M"}, {"name", what}, {"pid", pid}, {"tid", tid}, {"args", args}});
  }

  std::int64_t stamp(Time time) const { return (time - origin_) / std::chrono::microseconds(1); }

  Time origin_;
  int last_id_ = 0;
  const char* separator_ = "\n";
};

}  // namespace

int trace(const Query& query, const std::vector<std::string>& subjects) {
  if (std::ranges::count(subjects, "") > 0) throw settings::BadValue("JOB_OR_DUMP is empty");
  if (isatty(STDOUT_FILENO) != 0)
    throw settings::BadValue("add \"> trace.json\", and open that file in Perfetto (ui.perfetto.dev)");
  Views views = find_views(query, subjects);
  const std::vector<std::string> remarks = remarks_on(views, line_up(views));
  for (const std::string& remark : remarks) say(remark);

  const std::vector<Process> processes = processes_of(views);
  const Time origin = origin_of(processes, views.front().captured_at);
  std::string exactness = kTraceExactness;
  std::ranges::replace(exactness, '\n', ' ');
  const json::object about{{"job", views.front().job.id},
                           {"name", views.front().job.name},
                           {"begins_at", format_timestamp(origin, {})},
                           {"exactness", exactness},
                           {"remarks", json::array(remarks.begin(), remarks.end())}};

  fmt::print(R"({{"traceEvents":[)");
  Printer printer(origin);
  for (const Process& process : processes) printer.print(process);
  // Perfetto does not show `otherData`.
  printer.print({{"ph", "i"},
                 {"s", "g"},
                 {"name", "About this trace"},
                 {"pid", 1},
                 {"tid", 1},
                 {"ts", 0},
                 {"args", about}});
  fmt::print("\n],\"otherData\":{}}}\n", json::serialize(about));
  return EXIT_SUCCESS;
}

}  // namespace ncclwatch::cli
