#include "lib/judge/graph/mixed_forms.h"

#include <ranges>
#include <set>
#include <utility>

namespace ncclwatch::judge {
namespace {

// The finished transfers that a partner must have taken. A send may lie in a buffer until all members next
// meet, and an abort ends transfers that never got their partner.
std::uint64_t surely_paired(const Member& member, const Position& position) {
  const Communicator& view = *member.view;
  const Time end = view.state == CommState::aborted ? view.left_at.value_or(Time::min()) : Time::max();
  bool has_met = position.channel.lane == Lane::recv;
  for (const Operation& operation : std::views::reverse(member.rank->operations)) {
    if (operation.comm != view.id || !operation.completed_at || *operation.completed_at >= end) continue;
    has_met |= needs_all_members(operation.type);
    if (has_met && channel_of(operation) == position.channel) return operation.seq;
  }
  const auto first = std::ranges::find_if(member.rank->operations, [&](const Operation& each) {
    return each.comm == view.id && channel_of(each) == position.channel;
  });
  if (!has_met) return 0;
  return first != member.rank->operations.end() ? std::min(first->seq - 1, position.completed)
                                                : position.completed;
}

// It has finished transfers whose other end was never issued as one. This shows for as long as the job runs.
bool has_unpaired(const Member& member, const Position& position, Members members) {
  if (!is_transfer(position.channel.lane)) return false;
  const Member* peer = find_member(members, position.channel.key);
  const Channel theirs{position.channel.lane == Lane::send ? Lane::recv : Lane::send, member.number};
  if (peer == nullptr || position.completed <= position_in(*peer->view, theirs).issued) return false;
  if (member.view->error != 0 || is_blind(*peer->rank) || is_blind_to_replays(*peer->rank)) return false;
  return surely_paired(member, position) > total_in(*peer->view, theirs).issued;
}

// A member's listed collectives, each with the sizes of the transfers since the one before.
class Collectives {
 public:
  struct Entry {
    const Operation* call = nullptr;  // Null for the one that it has yet to issue.
    std::vector<std::uint64_t> transfers;
  };

  explicit Collectives(const Member& member) {
    Entry next;
    for (const Operation& operation : member.rank->operations) {
      if (operation.comm != member.view->id || operation.graph_site != 0) continue;
      if (is_transfer(operation.type)) next.transfers.push_back(bytes_of(operation));
      if (!is_collective(operation.type)) continue;
      next.call = &operation;
      entries_[operation.seq] = std::exchange(next, {});
    }
    entries_.try_emplace(issued_by(member) + 1, std::move(next));
  }

  static std::uint64_t issued_by(const Member& member) { return position_in(*member.view, {}).issued; }

  // Whether, where the two first differ, one has spelled out the other's call.
  bool differs_in_form(const Collectives& other) const {
    for (const auto& [seq, own] : entries_) {
      const auto found = other.entries_.find(seq);
      if (found == other.entries_.end()) continue;
      const Entry& theirs = found->second;
      if (spells_out(own, theirs) || spells_out(theirs, own)) return true;
      if (own.call == nullptr || theirs.call == nullptr) return false;
      if (signature_of(*own.call, false) == signature_of(*theirs.call, false)) continue;
      // They may take turns. The first turn is then no longer listed, and the second puts them in step again.
      return own.call->completed_at && theirs.call->completed_at &&
             (spells_out_later(other, seq) || other.spells_out_later(*this, seq));
    }
    return false;
  }

 private:
  static bool spells_out(const Entry& one, const Entry& other) {
    if (other.call == nullptr || !is_made_of_transfers(other.call->type)) return false;
    const std::uint64_t bytes = bytes_of(*other.call);
    const bool is_met =
        one.call != nullptr && signature_of(*one.call, false) == signature_of(*other.call, false);
    return !is_met && std::ranges::count(one.transfers, bytes) > std::ranges::count(other.transfers, bytes);
  }

  bool spells_out_later(const Collectives& other, std::uint64_t from) const {
    std::set<std::uint64_t> sizes;
    for (auto at = entries_.upper_bound(from); at != entries_.end(); ++at)
      sizes.insert(at->second.transfers.begin(), at->second.transfers.end());
    return std::any_of(other.entries_.find(from), other.entries_.end(), [&sizes](const auto& each) {
      const Operation* call = each.second.call;
      return call != nullptr && is_made_of_transfers(call->type) && sizes.contains(bytes_of(*call));
    });
  }

  std::map<std::uint64_t, Entry> entries_;
};

// This shows from the moment of the calls, before anything has finished.
bool lists_both_forms(Members members) {
  const auto lists_the_collective = [](const Member& member) {
    return std::ranges::any_of(member.rank->operations, [&member](const Operation& each) {
      return is_made_of_transfers(each.type) && each.comm == member.view->id;
    });
  };
  if (std::ranges::none_of(members, lists_the_collective)) return false;
  const Collectives furthest(std::ranges::max(members, {}, Collectives::issued_by));
  return std::ranges::any_of(
      members, [&furthest](const Member& member) { return furthest.differs_in_form(Collectives(member)); });
}

}  // namespace

bool has_mixed_forms(Members members) {
  for (const Member& member : members) {
    for (const Position& position : member.view->positions) {
      if (has_unpaired(member, position, members)) return true;
    }
  }
  return lists_both_forms(members);
}

}  // namespace ncclwatch::judge
