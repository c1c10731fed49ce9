#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace ncclwatch::doctor {

// Finds many phrases in one pass that looks at every fourth position only: wherever a phrase lies, one
// of its first four 4-byte pieces begins at such a position.
class PhraseSearch {
 public:
  static constexpr std::size_t kShortestPhrase = 7;

  using OnMatch = std::function<void(std::size_t phrase, std::size_t position)>;

  explicit PhraseSearch(std::vector<std::string> phrases);

  const std::string& phrase(std::size_t index) const { return phrases_[index]; }

  // Reports the phrases that begin in [from, to), in the order of their positions.
  void search(std::string_view text, std::size_t from, std::size_t to, const OnMatch& on_match) const;

 private:
  struct Piece {
    std::size_t phrase;
    std::size_t offset;
  };

  std::vector<std::string> phrases_;
  std::vector<std::uint16_t> bucket_by_hash_;  // Zero, an empty bucket, for most.
  std::vector<std::vector<Piece>> buckets_;
};

}  // namespace ncclwatch::doctor
