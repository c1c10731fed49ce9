#include "lib/report/html/wait_ends.h"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <ranges>

#include "lib/report/html/parts.h"
#include "lib/report/links.h"

namespace ncclwatch::report {
namespace {

using namespace model;

constexpr std::size_t kMaxEnds = 4;

Box::Role role_of(const Verdict& verdict, int rank) {
  return is_culprit(verdict, rank) ? Box::Role::culprit : Box::Role::waiter;
}

// Puts the boxes from `kept` on into one.
void fold_after(std::vector<Box>& boxes, std::size_t kept, const std::string& line) {
  if (boxes.size() <= kept + 1) return;
  for (std::size_t at = kept + 1; at < boxes.size(); ++at) {
    boxes[kept].ranks.insert(boxes[kept].ranks.end(), boxes[at].ranks.begin(), boxes[at].ranks.end());
    if (boxes[at].role != boxes[kept].role) boxes[kept].role = Box::Role::waiter;
  }
  boxes.resize(kept + 1);
  boxes.back().lines = {line};
}

// A step's box also takes the ranks that are in the same operation, and as much to blame.
std::vector<Box> boxes_of_cycle(const Verdict& verdict, const GroupNames& groups) {
  std::vector<Box> boxes;
  std::set<int> taken;
  for (const CycleStep& step : verdict.cycle) taken.insert(step.rank);
  for (const CycleStep& step : verdict.cycle) {
    Box box{.role = role_of(verdict, step.rank),
            .ranks = {step.rank},
            .lines = describe_call("in", step.operation, groups)};
    const auto party = std::ranges::find_if(verdict.waiting, [&step](const Party& each) {
      return share_position(each.operation, step.operation);
    });
    if (party != verdict.waiting.end()) {
      std::ranges::copy_if(party->ranks, std::back_inserter(box.ranks), [&](int rank) {
        return role_of(verdict, rank) == box.role && taken.insert(rank).second;
      });
    }
    boxes.push_back(std::move(box));
  }
  fold_after(boxes, kMaxEnds - 1, "further steps of the cycle");
  for (std::size_t at = 0; at < boxes.size(); ++at) boxes[at].waits_for = {(at + 1) % boxes.size()};
  return boxes;
}

std::vector<Box> boxes_of_sides(const Verdict& verdict, const GroupNames& groups) {
  std::vector<Box> blamed;
  std::vector<Box> usual;
  for (const Party& side : verdict.sides) {
    const bool is_blamed =
        std::ranges::any_of(side.ranks, [&](int rank) { return is_culprit(verdict, rank); });
    (is_blamed ? blamed : usual)
        .push_back({.role = is_blamed ? Box::Role::culprit : Box::Role::waiter,
                    .ranks = side.ranks,
                    .lines = describe_call("called", side.operation, groups),
                    .differs = true});
  }
  for (std::vector<Box>* boxes : {&blamed, &usual}) fold_after(*boxes, kMaxEnds - 1, "made yet other calls");
  if (blamed.empty()) std::swap(blamed, usual);
  for (std::size_t at = 1; usual.empty() && at < blamed.size(); ++at) blamed[at].waits_for = {at - 1};
  for (Box& box : usual) {
    box.column = 1;
    for (std::size_t at = 0; at < blamed.size(); ++at) box.waits_for.insert(at);
  }
  blamed.insert(blamed.end(), usual.begin(), usual.end());
  return blamed;
}

std::vector<Box> boxes_of_culprits(const Incident& incident, const GroupNames& groups) {
  const Verdict& verdict = incident.verdict;
  std::vector<Box> boxes{
      {.role = Box::Role::culprit, .ranks = verdict.culprits(), .lines = {caption_of_blame(incident).text}}};
  if (verdict.kind != Kind::straggler || !verdict.operation) return boxes;
  Box punctual{.column = 1,
               .lines = describe_call("last kept waiting in", *verdict.operation, groups),
               .waits_for = {0}};
  for (const Rank& rank : incident.ranks) {
    if (!is_culprit(verdict, rank.rank) && find_communicator(rank, verdict.operation->comm) != nullptr) {
      punctual.ranks.push_back(rank.rank);
    }
  }
  if (!punctual.ranks.empty()) boxes.push_back(std::move(punctual));
  return boxes;
}

Box box_of_links(const Verdict& verdict) {
  Box box{.role = Box::Role::cause, .title = "broken: " + name_network_fault(verdict)};
  for (const Link& link : verdict.links | std::views::take(kMaxEnds)) {
    for (const LinkEnd& end : link.ends)
      box.lines.push_back((&end == link.ends.data() ? "" : "-×→ ") + name_with_node(end, verdict.launchers));
  }
  if (verdict.links.size() > kMaxEnds) box.lines.emplace_back("…");
  return box;
}

}  // namespace

std::vector<std::string> describe_call(const char* verb, const Operation& operation,
                                       const GroupNames& groups) {
  std::vector<std::string> lines{fmt::format("{} {}", verb, name_call(operation))};
  if (std::string arguments = name_arguments(operation); !arguments.empty())
    lines.push_back(std::move(arguments));
  lines.push_back(groups.with_ranks(operation.comm));
  return lines;
}

std::vector<Box> ends_of_waits(const Incident& incident, const GroupNames& groups) {
  const Verdict& verdict = incident.verdict;
  if (!verdict.cycle.empty()) return boxes_of_cycle(verdict, groups);
  if (!verdict.sides.empty()) return boxes_of_sides(verdict, groups);
  if (!verdict.culprits().empty()) return boxes_of_culprits(incident, groups);
  if (verdict.blames<blame::Network>()) return {box_of_links(verdict)};
  const Caption caption = caption_of_blame(incident);
  return {Box{.role = Box::Role::cause, .title = caption.title, .lines = {caption.text}}};
}

}  // namespace ncclwatch::report
