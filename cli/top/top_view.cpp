#include "cli/top/top_view.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <boost/locale/encoding_utf.hpp>
#include <set>

#include "cli/status_text.h"
#include "lib/base/strings.h"
#include "lib/base/text.h"

namespace ncclwatch::cli {
namespace {

namespace json = boost::json;
using Lines = std::vector<Line>;

struct Column {
  std::string_view heading;
  std::size_t width;
  std::size_t min_screen_width;  // A narrower screen gives the room to the operation.
  std::string RankRow::* cell;
};

constexpr std::array kColumns{
    Column{"RANK", 5, 0, &RankRow::rank},
    Column{"PID", 8, 98, &RankRow::pid},
    Column{"GPU", 4, 72, &RankRow::gpu},
    Column{"ISSUED", 9, 108, &RankRow::issued},
    Column{"COMPLETED", 10, 56, &RankRow::completed},
    Column{"PENDING", 8, 80, &RankRow::pending},
    Column{"WAITS", 6, 64, &RankRow::waiting},
    Column{"IDLE", 8, 36, &RankRow::idle},
};

Tone tone_of(const json::value& job) {
  const json::value& incident = job.at("incident");
  if (incident.is_null()) return Tone::plain;
  if (incident.at("severity") == "critical") return Tone::critical;
  return incident.at("severity") == "warning" ? Tone::warning : Tone::info;
}

void add_wrapped(Lines& lines, const std::string& text, Tone tone, std::size_t width) {
  constexpr std::size_t kIndent = 2;
  std::string_view indent;
  for (const std::string& line : wrap(text, width - std::min(width, kIndent))) {
    lines.push_back({fmt::format("{}{}", indent, line), tone});
    indent = "  ";
  }
}

template <typename CellOf>
std::string row(char mark, std::size_t width, const CellOf& cell_of, const std::string& now) {
  std::string text(1, mark);
  for (const Column& column : kColumns) {
    if (width >= column.min_screen_width) text += fmt::format(" {:>{}}", cell_of(column), column.width - 1);
  }
  return text + "  " + now;
}

// Culprits come first, so that they are in view however many ranks there are.
void add_ranks(Lines& lines, const json::value& job, std::size_t width) {
  const json::value& incident = job.at("incident");
  std::set<int> culprits;
  std::string role;
  if (!incident.is_null()) {
    for (const json::value& rank : incident.at("culprits").as_array()) culprits.insert(rank.to_number<int>());
    const json::value& kind = incident.at("kind");
    role = kind == "straggler" ? "LATE: " : "CULPRIT: ";
    if (kind == "waiting" || kind == "overdue") role = "AWAITED: ";
  }
  lines.push_back({row(' ', width, [](const Column& column) { return column.heading; }, "NOW"), Tone::faint});
  for (const bool is_culprit : {true, false}) {
    for (const json::value& rank : job.at("ranks").as_array()) {
      if (culprits.contains(rank.at("rank").to_number<int>()) != is_culprit) continue;
      const RankRow cells = row_of(job, rank);
      const auto cell_of = [&cells](const Column& column) { return cells.*column.cell; };
      lines.push_back({row(is_culprit ? '>' : ' ', width, cell_of, (is_culprit ? role : "") + cells.now),
                       is_culprit ? tone_of(job) : Tone::plain});
    }
  }
}

// The terminal's codes, indexed by Tone.
constexpr std::array kToneCodes{"", "1", "2", "1;32", "36", "1;33", "1;31"};

}  // namespace

Line top_title(const json::value& status) {
  const json::array& daemons = status.at("daemons").as_array();
  if (daemons.empty()) return {"ncclwatch: no daemon answers", Tone::warning};
  const json::array& jobs = status.at("jobs").as_array();
  std::size_t ranks = 0;
  std::size_t incidents = 0;
  Tone worst = Tone::good;
  for (const json::value& job : jobs) {
    ranks += job.at("ranks").as_array().size();
    incidents += job.at("incident").is_null() ? 0 : 1;
    worst = std::max(worst, tone_of(job));
  }
  return {fmt::format("{}, {}, {} on {}", counted(incidents, "incident"), counted(jobs.size(), "job"),
                      counted(ranks, "rank"), shown(daemons.front(), "node")),
          worst};
}

Lines top_body(const json::value& status, const std::vector<std::string>& problems, std::size_t width) {
  Lines lines;
  for (const std::string& problem : problems) add_wrapped(lines, printable(problem), Tone::warning, width);

  for (const json::value& daemon : status.at("daemons").as_array()) {
    add_wrapped(lines, describe_isolation(daemon), Tone::warning, width);
  }

  std::vector<const json::value*> jobs;
  for (const json::value& job : status.at("jobs").as_array()) jobs.push_back(&job);
  std::ranges::stable_sort(jobs, std::greater(), [](const json::value* job) { return tone_of(*job); });
  if (jobs.empty() && !status.at("daemons").as_array().empty()) lines.push_back({"no jobs of yours"});
  for (const json::value* job : jobs) {
    const json::value& incident = job->at("incident");
    if (incident.is_null()) continue;
    add_wrapped(lines, fmt::format("job {}: {}", shown(*job, "id"), describe_incident(incident)),
                tone_of(*job), width);
    lines.push_back({"  ncclwatch show " + shown(incident, "id"), Tone::faint});
  }
  for (const json::value* job : jobs) {
    lines.emplace_back();
    lines.push_back({describe_job(*job), Tone::heading});
    add_ranks(lines, *job, width);
    for (const std::string& note : notes_on(*job)) add_wrapped(lines, note, Tone::faint, width);
  }
  return lines;
}

std::string paint(const Line& line, std::size_t width, bool in_colour) {
  using boost::locale::conv::utf_to_utf;
  std::u32string points = utf_to_utf<char32_t>(line.text);
  if (points.size() > width) points = points.substr(0, width - 1) + U'~';
  std::string text = utf_to_utf<char>(points);
  if (!in_colour || line.tone == Tone::plain) return text;
  return fmt::format("\x1b[{}m{}\x1b[0m", kToneCodes.at(static_cast<std::size_t>(line.tone)), text);
}

}  // namespace ncclwatch::cli
