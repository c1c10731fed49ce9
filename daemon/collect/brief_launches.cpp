#include "daemon/collect/brief_launches.h"

namespace ncclwatch::collect {
namespace {

constexpr std::size_t kMaxKindsInBlock = UINT8_MAX + 1;
constexpr std::size_t kMaxLaunchesInBlock = 4096;

}  // namespace

void BriefLaunches::add(model::Fingerprint fingerprint, model::SiteId site) {
  if (blocks_.empty() || blocks_.back().kinds.size() == kMaxKindsInBlock ||
      blocks_.back().launches.size() == kMaxLaunchesInBlock) {
    blocks_.emplace_back();
    indices_.clear();
  }
  Block& block = blocks_.back();
  const auto [known, is_new] =
      indices_.try_emplace(std::uint64_t{site} << 32 | fingerprint, block.kinds.size());
  if (is_new) block.kinds.push_back({fingerprint, site});
  block.launches.push_back(known->second);
  ++size_;
}

void BriefLaunches::keep_last(std::size_t count) {
  if (count >= size_) return;
  auto first = blocks_.begin();
  for (; first != blocks_.end() && size_ - first->launches.size() >= count; ++first)
    size_ -= first->launches.size();
  blocks_.erase(blocks_.begin(), first);
  if (blocks_.empty()) return;
  std::vector<std::uint8_t>& oldest = blocks_.front().launches;
  oldest.erase(oldest.begin(), oldest.begin() + static_cast<std::ptrdiff_t>(size_ - count));
  size_ = count;
}

BriefLaunches::Columns BriefLaunches::columns() const {
  Columns columns{std::vector<model::Fingerprint>(size_), std::vector<model::SiteId>(size_)};
  std::size_t at = 0;
  for (const Block& block : blocks_) {
    for (const std::uint8_t index : block.launches) {
      columns.fingerprints[at] = block.kinds[index].fingerprint;
      columns.sites[at++] = block.kinds[index].site;
    }
  }
  return columns;
}

}  // namespace ncclwatch::collect
