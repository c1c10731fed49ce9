#include <fmt/core.h>

#include <boost/json/serialize.hpp>

#include "cli/client.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/running_jobs.h"
#include "cli/table.h"
#include "lib/base/text.h"
#include "lib/perf/words.h"

namespace ncclwatch::cli {
namespace {

namespace json = boost::json;

constexpr std::chrono::seconds kReplyTimeout{10};

// In powers of ten, as nccl-tests has them.
std::string name_bytes(double bytes) {
  constexpr std::array kUnits{"B", "kB", "MB", "GB", "TB"};
  std::size_t unit = 0;
  for (; bytes >= 999.5 && unit + 1 < kUnits.size(); ++unit) bytes /= 1000;
  return fmt::format("{:.3g} {}", bytes, kUnits.at(unit));
}

Row row_of(const json::value& call) {
  const auto number = [&call](const char* name) { return call.at(name).to_number<double>(); };
  const auto time = [&number](const char* name) { return perf::name_time(perf::duration_of(number(name))); };
  const double calls = number("calls");
  return {text_at(call, "group"),
          call.at("line").is_null() ? "" : text_at(call, "line"),
          text_at(call, "operation"),
          json::serialize(call.at("ranks")),
          calls < 10 ? fmt::format("{:.2g}", calls) : fmt::format("{:.0f}", calls),
          name_bytes(number("bytes")),
          time("waiting_seconds"),
          time("transfer_seconds"),
          call.at("bus_bytes_per_second").is_null() ? "" : name_bytes(number("bus_bytes_per_second")) + "/s"};
}

void print_text(const json::value& summary) {
  if (const json::value& still = summary.at("standstill_seconds"); !still.is_null()) {
    fmt::print(
        "The job has finished no call for {}; `ncclwatch status` says what it waits for. Before that:\n",
        approximate(perf::duration_of(still.to_number<double>())));
  }
  for (const json::value& line : summary.at("summary").as_array())
    fmt::print("{}\n", printable(line.as_string()));
  fmt::print("\nFor each rank that makes the call, in one step (a round of the rarest large call):\n");
  std::vector<Row> rows{
      {"GROUP", "LINE", "OPERATION", "RANKS", "CALLS", "BYTES", "WAITING", "TRANSFER", "BUS BANDWIDTH"}};
  for (const json::value& call : summary.at("calls").as_array()) rows.push_back(row_of(call));
  print_table(std::move(rows));
  if (const int more = summary.at("more_calls").to_number<int>(); more > 0)
    fmt::print("and {} more, which take less time\n", more);
}

}  // namespace

int show_perf(const Query& query, const std::string& job) {
  const Answers daemons = status_of_all(query.socket);
  const std::optional<RunningJob> found = find_one_job(daemons.list, job);
  if (!found) throw std::runtime_error(describe_no_job(daemons.list, job));
  const json::value summary =
      ask(found->socket, {{"command", "perf"}, {"job", found->key}}, kReplyTimeout).at("perf");
  if (summary.is_null()) {
    throw std::runtime_error(fmt::format(
        "job {} has made too few calls that could be timed; it takes two seconds of them", found->id));
  }
  if (query.json) {
    fmt::print("{}\n", json::serialize(summary));
  } else {
    print_text(summary);
  }
  return EXIT_SUCCESS;
}

}  // namespace ncclwatch::cli
