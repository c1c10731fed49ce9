#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <cstdint>
#include <vector>

#include "lib/model/past_launches.h"

namespace ncclwatch::collect {

// The fingerprints and sites of launches, oldest first. A job repeats a few kinds of launch, so it holds
// little more than one byte for each.
class BriefLaunches {
 public:
  struct Columns {
    std::vector<model::Fingerprint> fingerprints;
    std::vector<model::SiteId> sites;
  };

  void add(model::Fingerprint fingerprint, model::SiteId site);
  void keep_last(std::size_t count);

  std::size_t size() const { return size_; }
  Columns columns() const;

 private:
  struct Kind {
    model::Fingerprint fingerprint;
    model::SiteId site;
  };

  struct Block {
    std::vector<Kind> kinds;
    std::vector<std::uint8_t> launches;  // Indices of kinds.
  };

  std::vector<Block> blocks_;
  boost::unordered_flat_map<std::uint64_t, std::uint8_t> indices_;  // Of the last block's kinds.
  std::size_t size_ = 0;
};

}  // namespace ncclwatch::collect
