#include "cli/doctor/hit.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cstring>

#include "lib/base/strings.h"
#include "lib/base/text.h"

namespace ncclwatch::doctor {
namespace {

// How much of "[Rank 100] Watchdog caught " line wrapping can move to the next line, with its indent.
constexpr std::size_t kMaxRemainderLength = 40;
constexpr std::size_t kMaxWrappedLength = 240;
constexpr std::size_t kQuotedBefore = 160;
constexpr std::size_t kQuotedAfter = 240;

// A progress bar ends its lines with a carriage return alone.
constexpr std::array kLineEnds{'\n', '\r'};
constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kPadding = " \t\r\n>\"'\\";

std::string_view last_line_of(std::string_view text) {
  for (const char end : kLineEnds) {
    const auto* found = static_cast<const char*>(memrchr(text.data(), end, text.size()));
    if (found != nullptr) text.remove_prefix(found + 1 - text.data());
  }
  return text;
}

std::string_view first_line_of(std::string_view text) {
  for (const char end : kLineEnds) text = text.substr(0, text.find(end));
  return text;
}

bool begins_a_message(std::string_view line) {
  constexpr std::array kMarks{"NCCL WARN", "NCCL INFO", "[rank", "[E", "[W", "Traceback"};
  return line.empty() ||
         std::ranges::any_of(kMarks, [line](auto mark) { return line.find(mark) != line.npos; });
}

// "step" in "global_step=7" or "Step [7/90]", but not in "warmup_step=7".
bool ends_with_counter(std::string_view text) {
  text = text.substr(0, text.find_last_not_of(" :=[(#'\"") + 1);
  std::string word(text.substr(text.find_last_of(" \t[({|,:/'\"") + 1));
  for (char& letter : word) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  constexpr std::array<std::string_view, 7> kCounters{"step",  "global_step", "iter",       "iteration",
                                                      "epoch", "batch",       "num_updates"};
  return std::ranges::count(kCounters, word) > 0;
}

}  // namespace

std::string_view Hit::line_before() const {
  return last_line_of(behind);
}

std::string_view Hit::line_after() const {
  return first_line_of(after);
}

std::string_view Hit::message_before() const {
  const std::string_view own = line_before();
  if (own.size() > kMaxRemainderLength || own.find("Rank") != own.npos) return own;
  std::string_view above = behind.substr(0, behind.size() - own.size());
  above = above.substr(0, above.find_last_not_of("\r\n") + 1);
  return behind.substr(above.size() - last_line_of(above).size());
}

std::string_view Hit::message_after() const {
  std::size_t end = line_after().size();
  while (end < std::min(after.size(), kMaxWrappedLength)) {
    const std::size_t start = end + (after.substr(end).starts_with("\r\n") ? 2 : 1);
    const std::string_view next = first_line_of(after.substr(start));
    if (begins_a_message(next)) break;
    end = start + next.size();
  }
  // Other ranks' messages may share the line.
  return after.substr(0, std::min({end, after.find("NCCL WARN"), after.find("NCCL INFO")}));
}

std::string Hit::quoted() const {
  const std::string_view before = line_before();
  const std::string rest = std::string(phrase).append(line_after());
  std::string text = before.size() > kQuotedBefore ? "..." : "";
  text += before.substr(before.size() - std::min(before.size(), kQuotedBefore));
  text += rest.substr(0, kQuotedAfter);
  if (rest.size() > kQuotedAfter) text += "...";
  std::erase(text, '\r');
  std::ranges::replace(text, '\n', ' ');
  return valid_utf8(text);
}

std::optional<int> Hit::rank() const {
  return rank_after_last(line_before(), "[rank");
}

std::optional<double> Hit::second_of_day() const {
  constexpr std::string_view kClock = "##:##:##";
  const std::string_view before = line_before();
  const auto fits = [](unsigned char byte, char wanted) {
    return wanted == '#' ? std::isdigit(byte) != 0 : byte == ':';
  };
  const auto found = std::ranges::search(before, kClock, fits);
  if (found.empty()) return std::nullopt;
  std::string clock(found.begin(), before.end());
  std::ranges::replace(clock, ',', '.');
  double seconds = 0;
  std::from_chars(clock.data() + kClock.size() - 2, clock.data() + clock.size(), seconds,
                  std::chars_format::fixed);
  return seconds + 60.0 * (std::stoi(clock.substr(3)) + 60 * std::stoi(clock));
}

bool Hit::is_uncaught() const {
  // PyTorch's hook for uncaught exceptions writes this prefix. A launcher's has no space.
  const std::string_view before = line_before();
  const std::size_t end = before.rfind("]: ");
  if (end == before.npos || !rank_after_last(before.substr(0, end), "[rank")) return false;
  const std::string text = std::string(before.substr(end + 3)).append(phrase);
  return contains(std::string_view(text).substr(0, text.find(' ')), "Error");
}

bool Hit::is_warning() const {
  const std::string_view before = line_before();
  if (is_uncaught() || contains_any(before, {"NCCL WARN", "Traceback", "what():"})) return false;
  const auto is_handled = [](std::string_view text) {
    return contains_any(text, {"kipping", "etrying", "alling back"});
  };
  return contains_any(before, {"Warning", "WARNING", "warning"}) || is_handled(before) ||
         is_handled(line_after());
}

std::string step_in(std::string_view line) {
  constexpr std::size_t kMaxCounterLength = 32;
  // Other ranks go on loading after one has died.
  if (contains_any(line, {"oading", "Error", "of memory"})) return "";
  const bool has_bar = contains(line, "%|");
  std::string counters;
  for (std::size_t at = line.find_first_of(kDigits); at != line.npos;) {
    const std::size_t end = std::min(line.find_first_not_of("0123456789.", at), line.size());
    const std::size_t reach = std::min(at, kMaxCounterLength);
    // Many loggers count the steps of an epoch as "7/90".
    const bool is_share = (has_bar || !counters.empty()) && line.substr(end).starts_with('/');
    if (is_share || ends_with_counter(line.substr(at - reach, reach))) {
      counters.append(line.substr(at, end - at)).push_back(' ');
    }
    at = line.find_first_of(kDigits, end);
  }
  return counters;
}

std::optional<std::int64_t> leading_number(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kPadding), text.size()));
  std::int64_t number = 0;
  const auto result = std::from_chars(text.data(), text.data() + text.size(), number);
  return result.ec == std::errc() && number >= 0 ? std::optional(number) : std::nullopt;
}

std::optional<std::int64_t> trailing_number(std::string_view text) {
  text = text.substr(0, text.find_last_not_of(kPadding) + 1);
  return leading_number(text.substr(text.find_last_not_of(kDigits) + 1));
}

std::optional<int> rank_after_last(std::string_view text, std::string_view label) {
  const std::size_t at = text.rfind(label);
  const auto number = at == text.npos ? std::nullopt : leading_number(text.substr(at + label.size()));
  return number && *number < kMaxRanks ? std::optional(static_cast<int>(*number)) : std::nullopt;
}

}  // namespace ncclwatch::doctor
