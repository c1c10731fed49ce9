#include "cli/recordings/ras.h"

#include <algorithm>
#include <set>

#include "cli/recordings/flight_dump.h"
#include "cli/recordings/tree.h"
#include "lib/base/files.h"
#include "lib/base/strings.h"
#include "lib/base/text.h"

namespace ncclwatch::recordings {
namespace {

constexpr std::string_view kJsonKey = "\"communicators";
constexpr std::size_t kMaxNameBytes = 128;
constexpr int kInProgress = 7;

// NCCL 2.28 leaves out the comma after a missing rank's "nvml_dev".
std::string with_commas(std::string_view text) {
  constexpr std::string_view kKey = "\"status\"";
  std::string mended;
  for (std::size_t at = text.find(kKey); at != text.npos; at = text.find(kKey)) {
    mended += text.substr(0, at);
    const std::size_t last = mended.find_last_not_of(" \t\r\n");
    if (last != mended.npos && std::isdigit(static_cast<unsigned char>(mended[last])) != 0) mended += ',';
    mended += kKey;
    text.remove_prefix(at + kKey.size());
  }
  return mended.append(text);
}

// As from `srun --label`, or quoted in a mail. It is what stands before a key that begins its line.
std::string without_prefixes(std::string_view text) {
  std::string_view prefix = text.substr(0, text.find(kJsonKey));
  prefix.remove_prefix(prefix.find_last_of("\r\n") + 1);
  const std::size_t width = prefix.find_last_not_of(" \t") + 1;
  if (width == 0 || prefix.find_first_of("{}\"") != prefix.npos) return std::string(text);
  std::string bare;
  for (const std::string_view line : split(text, "\r\n"))
    bare.append(line.substr(std::min(width, line.size()))).push_back('\n');
  return bare;
}

class JsonReader {
 public:
  explicit JsonReader(const Tree& tree) : tree_(tree) {}

  RasAnswer read() const {
    RasAnswer answer{.nccl_version = text(tree_.root(), "nccl_version")};
    for (const Tree::Id id : tree_.list(tree_.field(tree_.root(), "communicators"))) {
      RasCommunicator& communicator = answer.communicators.emplace_back();
      communicator.hash = to_number(text(id, "hash"), 16);
      for (const Tree::Id rank : tree_.list(tree_.field(id, "ranks")))
        communicator.members[number(rank, "rank")] = present_member(rank);
      for (const Tree::Id rank : tree_.list(tree_.field(id, "missing_ranks")))
        communicator.members[number(rank, "rank")] = missing_member(rank);
      communicator.has_mixed_states = has_mixed_states(id);
      if (communicator.members.empty()) answer.communicators.pop_back();
    }
    return answer;
  }

 private:
  std::string text(Tree::Id id, std::string_view name) const {
    return valid_utf8(tree_.text(tree_.field(id, name)).substr(0, kMaxNameBytes));
  }

  int number(Tree::Id id, std::string_view name, int limit = kMaxRanks - 1) const {
    return static_cast<int>(
        std::clamp<std::int64_t>(tree_.number(tree_.field(id, name)).value_or(0), 0, limit));
  }

  std::optional<RasProcess> process_of(Tree::Id rank) const {
    RasProcess process{text(rank, "host"), number(rank, "pid", INT32_MAX), number(rank, "cuda_dev")};
    return process.pid != 0 ? std::optional(std::move(process)) : std::nullopt;
  }

  bool has_mixed_states(Tree::Id communicator) const {
    std::set<std::pair<int, bool>> states;
    for (const Tree::Id rank : tree_.list(tree_.field(communicator, "ranks"))) {
      const Tree::Id status = tree_.field(rank, "status");
      states.emplace(number(status, "init_state"),
                     number(status, "finalize_called") + number(status, "destroy_flag") > 0);
    }
    return states.size() > 1 || !tree_.list(tree_.field(communicator, "missing_ranks")).empty();
  }

  RasMember present_member(Tree::Id rank) const {
    const Tree::Id status = tree_.field(rank, "status");
    RasMember member{.process = process_of(rank), .has_aborted = number(status, "abort_flag") != 0};
    for (const char* key : {"async_error", "init_state"}) {
      if (const int result = number(status, key); result != 0 && result != kInProgress) member.error = result;
    }
    const Tree::Id counts = tree_.field(rank, "collective_counts");
    for (std::size_t at = 0; at < kCountedTypes.size(); ++at) {
      const auto count = tree_.number(tree_.field(counts, model::name_of(kCountedTypes[at])));
      member.counts[at] = std::clamp<std::int64_t>(count.value_or(0), 0, std::int64_t{1} << 60);
    }
    return member;
  }

  RasMember missing_member(Tree::Id rank) const {
    const Tree::Id status = tree_.field(rank, "status");
    RasMember member{.process = process_of(rank), .presence = Presence::outside};
    if (number(status, "unresponsive") != 0) member.presence = Presence::unresponsive;
    if (number(status, "considered_dead") != 0) member.presence = Presence::dead;
    return member;
  }

  const Tree& tree_;
};

std::vector<RasAnswer> read_ras_json(std::string_view text) {
  std::vector<RasAnswer> answers;
  if (!contains(text, kJsonKey)) return answers;
  for (const char* last = text.data() + text.rfind(kJsonKey); text.data() <= last;) {
    const Tree tree = read_json(text);
    if (tree.field(tree.root(), "communicators") != Tree::kNothing)
      answers.push_back(JsonReader(tree).read());
  }
  return answers;
}

}  // namespace

bool looks_like_ras(std::string_view text) {
  return contains_any(text, {"\"communicators_count\"", "\"collective_counts\"", "Communicators... (",
                             "Missing communicator data from", "Communicator ranks have different"});
}

std::vector<RasAnswer> read_ras(std::string_view text) {
  std::vector<RasAnswer> answers =
      contains(text, kJsonKey) ? read_ras_json(with_commas(without_prefixes(text))) : read_ras_text(text);
  if (answers.empty()) throw std::runtime_error("it holds no whole answer of RAS");
  return answers;
}

}  // namespace ncclwatch::recordings
