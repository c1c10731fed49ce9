#include "daemon/doctor/timeouts.h"

#include <algorithm>
#include <charconv>
#include <set>

namespace ncclwatch::doctor {
namespace {

// These bound the memory, whatever the log holds.
constexpr int kMostRanks = 1 << 17;
constexpr std::size_t kMostSenders = 2 * kMostRanks;  // A rank reports with its prefix and without.
constexpr std::size_t kLongestOperation = 40;

// Places in Timeouts::kPhrases. All later ones state the world size.
constexpr std::size_t kTimeout = 0;
constexpr std::size_t kLastEnqueued = 1;
constexpr std::size_t kFailedRank = 2;

constexpr int kNoRank = -1;

std::optional<std::int64_t> leading_number(std::string_view text) {
  std::int64_t number = 0;
  const auto result = std::from_chars(text.data(), text.data() + text.size(), number);
  return result.ec == std::errc() && number >= 0 ? std::optional(number) : std::nullopt;
}

int leading_rank(std::string_view text) {
  const auto number = leading_number(text);
  return number && *number < kMostRanks ? static_cast<int>(*number) : kNoRank;
}

int rank_after_last(std::string_view text, std::string_view label) {
  const std::size_t at = text.rfind(label);
  return at == text.npos ? kNoRank : leading_rank(text.substr(at + label.size()));
}

std::string_view value_of(std::string_view work, std::string_view key) {
  const std::size_t at = work.find(key);
  return at == work.npos ? "" : work.substr(at + key.size());
}

std::string leading_name(std::string_view text) {
  text = text.substr(0, kLongestOperation);
  const auto is_part = [](char c) { return (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_'; };
  return {text.begin(), std::ranges::find_if_not(text, is_part)};
}

}  // namespace

void Timeouts::take(std::size_t phrase, std::string_view before, std::string_view after) {
  if (phrase == kTimeout) {
    take_timeout(before, after);
  } else if (phrase == kLastEnqueued) {
    const int rank = rank_after_last(before, "(default_pg) Rank ");
    highest_rank_ = std::max(highest_rank_, rank);
    if (const auto seq = leading_number(after); seq && rank != kNoRank) last_enqueued_[rank] = *seq;
  } else if (phrase == kFailedRank) {
    highest_rank_ = std::max(highest_rank_, leading_rank(after));
  } else {
    after.remove_prefix(std::min(after.find_first_not_of(" :='\""), after.size()));
    const std::int64_t size = leading_number(after).value_or(0);
    if (size <= kMostRanks) stated_world_size_ = std::max(stated_world_size_, static_cast<int>(size));
  }
}

void Timeouts::take_timeout(std::string_view before, std::string_view after) {
  // Other ranks' messages may share the line.
  if (const std::size_t other = before.rfind("WorkNCCL("); other != before.npos) before.remove_prefix(other);
  const std::string_view work = after.substr(0, after.find(')'));
  Collective collective{.seq = leading_number(value_of(work, "SeqNum=")),
                        .operation = leading_name(value_of(work, "OpType=")),
                        .elements = leading_number(value_of(work, "NumelIn="))};
  const Sender sender{rank_after_last(before, "[rank"), rank_after_last(before, "Rank ")};
  if (collective.operation.empty() || sender == Sender{kNoRank, kNoRank}) return;
  if (const auto known = earliest_.find(sender); known != earliest_.end()) {
    if (collective.seq < known->second.seq) known->second = std::move(collective);
  } else if (earliest_.size() < kMostSenders) {
    earliest_.emplace(sender, std::move(collective));
  }
}

// Interleaving can put one rank's prefix before another's message. A global rank is never below the rank in
// a group, and has one place in a collective.
bool Timeouts::has_false_prefix(const Sender& sender, const Collective& collective) const {
  if (sender.first == sender.second) return false;
  if (sender.first < sender.second) return true;
  const auto is_rival = [&](const auto& other) {
    return other->first.first == sender.first && other->second == collective;
  };
  const auto own = earliest_.find(sender);
  return (own != earliest_.begin() && is_rival(std::prev(own))) ||
         (std::next(own) != earliest_.end() && is_rival(std::next(own)));
}

void Timeouts::fill_rows(TimeoutTable& table) const {
  std::set<int> false_prefixes;
  for (const auto& [sender, collective] : earliest_) {
    if (has_false_prefix(sender, collective)) false_prefixes.insert(sender.first);
  }
  false_prefixes.insert(kNoRank);

  std::set<std::pair<int, Collective>> said_with_prefix;
  for (const auto& [sender, collective] : earliest_) {
    if (false_prefixes.contains(sender.first) && sender.second != kNoRank) continue;
    table.ranks_in[collective].push_back(sender.first);
    said_with_prefix.emplace(sender.second, collective);
    table.has_subgroups |= sender.second != kNoRank && sender.second != sender.first;
  }
  // The exception that ends a rank repeats its message without the prefix.
  for (const auto& [sender, collective] : earliest_) {
    if (!false_prefixes.contains(sender.first) || sender.second == kNoRank) continue;
    if (!said_with_prefix.contains({sender.second, collective})) {
      table.ranks_in[collective].push_back(sender.second);
    }
  }
}

std::optional<TimeoutTable> Timeouts::tabulate(std::optional<int> world_size) const {
  if (earliest_.empty()) return std::nullopt;
  TimeoutTable table;
  fill_rows(table);
  std::vector<bool> reported(kMostRanks);
  int highest = highest_rank_;
  for (auto& [collective, ranks] : table.ranks_in) {
    std::ranges::sort(ranks);
    ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
    for (const int rank : ranks) reported[rank] = true;
    highest = std::max(highest, ranks.back());
  }
  // A smaller size was that of a node or of a subgroup.
  if (const int size = world_size.value_or(stated_world_size_); size > highest) table.world_size = size;
  for (int rank = 0; rank < std::min(table.world_size.value_or(highest + 1), kMostRanks); ++rank) {
    if (reported[rank]) continue;
    table.missing_ranks.push_back(rank);
    if (last_enqueued_.contains(rank)) table.stopped_after[last_enqueued_.at(rank)].push_back(rank);
  }
  return table;
}

}  // namespace ncclwatch::doctor
