#include "lib/model/verdict.h"

#include <algorithm>
#include <array>

namespace ncclwatch::model {
namespace {

// The kinds that are more often the cause of the others come first.
constexpr std::array<KindTraits, 13> kTraits{{
    // A mismatch that does not hang soon leaves the history, and its page must outlast a scrape.
    {.kind = Kind::mismatch, .lingers = true},
    {.kind = Kind::rank_gone},
    {.kind = Kind::deadlock},
    {.kind = Kind::init_stuck},
    {.kind = Kind::host_stuck},
    {.kind = Kind::device_stuck},
    {.kind = Kind::transport_stuck},
    // A rank that cannot be seen may be writing a checkpoint.
    {.kind = Kind::unknown, .may_be_acted_on = false},
    {.kind = Kind::overdue, .may_be_acted_on = false},
    {.kind = Kind::waiting, .may_be_acted_on = false},
    {.kind = Kind::silent},
    {.kind = Kind::straggler, .lingers = true, .may_be_acted_on = false},
    {.kind = Kind::none, .may_be_acted_on = false},
}};
static_assert(kTraits.size() == boost::mp11::mp_size<boost::describe::describe_enumerators<Kind>>::value);

}  // namespace

const KindTraits& traits_of(Kind kind) {
  return *std::ranges::find(kTraits, kind, &KindTraits::kind);
}

int priority_of(Kind kind) {
  return static_cast<int>(&traits_of(kind) - kTraits.data());
}

bool is_culprit(const Verdict& verdict, int rank) {
  return std::ranges::binary_search(verdict.culprits(), rank);
}

blame::Network network_of(const Verdict& verdict) {
  const auto* network = std::get_if<blame::Network>(&verdict.blame);
  return network != nullptr ? *network : blame::Network();
}

bool same_conclusion(const Verdict& one, const Verdict& other) {
  return one.kind == other.kind && one.culprits() == other.culprits() &&
         network_of(one) == network_of(other) &&
         std::ranges::equal(one.links, other.links, {}, &Link::ends, &Link::ends);
}

const std::vector<int>& Verdict::culprits() const {
  static const std::vector<int> none;
  if (const auto* nobody = std::get_if<blame::Nobody>(&blame)) return nobody->stopped;
  const auto* ranks = std::get_if<blame::Ranks>(&blame);
  return ranks != nullptr ? ranks->ranks : none;
}

const std::vector<std::string>& Verdict::missing_nodes() const {
  static const std::vector<std::string> none;
  const auto* nodes = std::get_if<blame::Nodes>(&blame);
  return nodes != nullptr ? nodes->nodes : none;
}

}  // namespace ncclwatch::model
