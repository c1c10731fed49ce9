#include "daemon/doctor/phrase_search.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>

namespace ncclwatch::doctor {
namespace {

constexpr std::size_t kStride = sizeof(std::uint32_t);
constexpr int kHashBits = 15;

std::uint32_t hash_at(const char* bytes) {
  std::uint32_t piece = 0;
  std::memcpy(&piece, bytes, sizeof piece);
  return (piece * 0x9e3779b1U) >> (32 - kHashBits);
}

}  // namespace

PhraseSearch::PhraseSearch(std::vector<std::string> phrases)
    : phrases_(std::move(phrases)), bucket_by_hash_(1U << kHashBits), buckets_(1) {
  // The largest offset comes first in a bucket, as it is the earliest position.
  for (std::size_t offset = kStride; offset-- > 0;) {
    for (std::size_t index = 0; index < phrases_.size(); ++index) {
      if (phrases_[index].size() < kShortestPhrase) throw std::logic_error("too short: " + phrases_[index]);
      std::uint16_t& bucket = bucket_by_hash_[hash_at(&phrases_[index][offset])];
      if (bucket == 0) {
        bucket = buckets_.size();
        buckets_.emplace_back();
      }
      buckets_[bucket].push_back({index, offset});
    }
  }
}

void PhraseSearch::search(std::string_view text, std::size_t from, std::size_t to,
                          const OnMatch& on_match) const {
  if (text.size() < kStride) return;
  const std::size_t end = std::min(to + kStride - 1, text.size() - kStride + 1);
  const char* bytes = text.data();
  const std::uint16_t* bucket_by_hash = bucket_by_hash_.data();
  for (std::size_t at = from; at < end; at += kStride) {
    const std::uint16_t bucket = bucket_by_hash[hash_at(bytes + at)];
    if (bucket == 0) continue;
    for (const Piece& piece : buckets_[bucket]) {
      if (at < from + piece.offset || at - piece.offset >= to) continue;
      const std::size_t start = at - piece.offset;
      if (text.substr(start).starts_with(phrases_[piece.phrase])) on_match(piece.phrase, start);
    }
  }
}

}  // namespace ncclwatch::doctor
