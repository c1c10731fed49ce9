// The input's first byte says what the rest is: a membership, a bulletin, a report, a circular or a node's
// timings before it is deflated, or else a message as it lies in etcd.
#include <zlib.h>

#include "daemon/cluster/rounds/round_judge.h"
#include "daemon/cluster/survey/messages.h"
#include "lib/perf/words.h"
#include "tests/fuzz/checks.h"

namespace ncclwatch::fuzz {
namespace {

using namespace std::chrono_literals;

constexpr Time kNow{24h};

std::string as_message(std::string_view fields) {
  uLongf size = compressBound(fields.size());
  std::string deflated(size, '\0');
  compress2(reinterpret_cast<Bytef*>(deflated.data()), &size, reinterpret_cast<const Bytef*>(fields.data()),
            fields.size(), Z_NO_COMPRESSION);
  return "ncclwatch/2 node\n" + deflated.substr(0, size);
}

// A new leader goes on from the bulletin, and hears the same report twice.
void lead(const cluster::Bulletin& inherited, const cluster::Report& report, const std::string& message) {
  cluster::Round round{
      .number = report.round, .asked_at = kNow, .job = report.job.info, .lost = inherited.lost};
  round.replies["node"] = {.report = message, .arrived_at = kNow};
  for (const model::Rank& rank : report.job.ranks) round.replies["node"].ranks.push_back(rank.rank);
  cluster::RoundJudge judge("leader", "000000", inherited);
  judge.rule(round);
  round.asked_at = round.replies["node"].arrived_at = kNow + 1s;
  const cluster::RoundResult result = judge.rule(round);
  if (result.ruling) require_plain_reports({*result.ruling});
}

}  // namespace

void test_one(std::string_view input) try {
  if (input.empty()) return;
  const std::string message = as_message(input.substr(1));
  if (input[0] == 'm') {
    cluster::decode<cluster::Membership>(message, kNow);
  } else if (input[0] == 'b') {
    const auto bulletin = cluster::decode<cluster::Bulletin>(message, kNow);
    if (bulletin.ruling) require_plain_reports({*bulletin.ruling});
    lead(bulletin, {}, "");
  } else if (input[0] == 'r') {
    lead({}, cluster::decode<cluster::Report>(message, kNow), message);
  } else if (input[0] == 'c') {
    if (const auto summary = cluster::decode<cluster::Circular>(message, kNow).summary)
      lines_of(*summary, {});
  } else if (input[0] == 't') {
    const perf::Timings timings = cluster::decode<cluster::Response>(message, kNow).timings;
    if (const auto summary = perf::summarize({&timings, 1}, {}, kNow)) lines_of(*summary, {});
  } else {
    cluster::decode<cluster::Report>(input.substr(1), kNow);
  }
} catch (const cluster::BadMessage&) {
  return;
}

}  // namespace ncclwatch::fuzz
