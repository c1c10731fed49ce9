#include "daemon/cluster/messages.h"

#include <algorithm>
#include <cctype>

#include "daemon/cluster/survey/messages.h"
#include "daemon/cluster/wire.h"

namespace ncclwatch::cluster {

using namespace model;

namespace {

constexpr int kMaxRanks = 1 << 20;
constexpr std::size_t kMaxIdBytes = 128;

bool is_rank(int number) {
  return number >= 0 && number < kMaxRanks;
}

bool are_ranks(const std::vector<int>& ranks) {
  return std::ranges::adjacent_find(ranks, std::greater_equal()) == ranks.end() &&
         std::ranges::all_of(ranks, is_rank);
}

// It becomes the name of a folder.
bool is_incident_id(const std::string& id) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '-' || letter == '_' || letter == '.';
  };
  return !id.empty() && id.size() <= kMaxIdBytes && id.front() != '.' && std::ranges::all_of(id, is_plain);
}

// What the rest of the daemon takes for granted of each value in a message.
struct Checks {
  const Reader& reader;

  void operator()(const std::vector<int>& numbers) const {
    reader.require(std::ranges::all_of(numbers, [](int number) { return number >= 0; }),
                   "has a number out of range");
  }
  void operator()(const Communicator& it) const {
    reader.require(it.size >= 0 && it.size <= kMaxRanks && it.rank >= -1 && it.rank < std::max(it.size, 1),
                   "has a rank outside its communicator");
  }
  void operator()(const Rank& it) const { reader.require(is_rank(it.rank), "has a rank out of range"); }
  void operator()(const Job& it) const {
    reader.require(is_rank(it.info.world_size) && !it.ranks.empty(), "has no ranks, or too many");
  }
  void operator()(const AbsentNode& it) const {
    reader.require(are_ranks(it.ranks), "lists ranks out of order");
  }
  void operator()(const Party& it) const { reader.require(!it.ranks.empty(), "has a party of no ranks"); }
  void operator()(const Verdict& it) const {
    reader.require(it.kind != Kind::mismatch || it.operation, "has a mismatch of no operation");
  }
  void operator()(const Ruling& it) const {
    reader.require(is_incident_id(it.id), "has an incident id that is no plain file name");
  }
  void operator()(const Digest& it) const {
    reader.require(std::ranges::adjacent_find(it.checkpoints, std::greater_equal(), &Checkpoint::position) ==
                       it.checkpoints.end(),
                   "lists checkpoints out of order");
  }
  void operator()(const Dispute& it) const {
    reader.require(it.after < it.last && it.last - it.after <= kCheckpointSpacing,
                   "disputes no calls, or too many");
  }
  void operator()(const Membership& it) const {
    reader.require(are_ranks(it.ranks), "lists ranks out of order");
  }
  void operator()(const perf::RankTimes& it) const {
    reader.require(is_rank(it.rank), "has a rank out of range");
  }
  void operator()(const perf::Summary& it) const {
    reader.require(it.span.count() > 0 && !it.rows.empty(), "has a summary of nothing");
    reader.require(are_ranks(it.conclusion.ranks), "lists ranks out of order");
  }
  void operator()(const Bulletin& it) const {
    reader.require(is_rank(it.nodes), "has a number out of range");
  }
};

}  // namespace

template <typename Message>
std::string encode(const Message& message, std::string_view sender, Time now) {
  Writer writer(now);
  writer.write(Rows<const Message>{&message});
  return writer.finish(sender);
}

template <typename Message>
Message decode(std::string_view bytes, Time now) {
  Reader reader(bytes, now);
  Message message;
  reader.read(Rows<Message>{&message});
  for_each_value(message, Checks{reader});
  return message;
}

template std::string encode(const Membership&, std::string_view, Time);
template std::string encode(const Bulletin&, std::string_view, Time);
template std::string encode(const Report&, std::string_view, Time);
template std::string encode(const Circular&, std::string_view, Time);
template std::string encode(const Response&, std::string_view, Time);
template Circular decode(std::string_view, Time);
template Response decode(std::string_view, Time);
template Membership decode(std::string_view, Time);
template Bulletin decode(std::string_view, Time);
template Report decode(std::string_view, Time);

}  // namespace ncclwatch::cluster
