#include "lib/perf/samples.h"

#include <algorithm>
#include <utility>

namespace ncclwatch::perf {
namespace {

constexpr unsigned kIdBits = 21;  // Three bytes in a message.
constexpr std::size_t kFewest = 3;
// Members do not agree on shorter ones, since each has its own poller.
constexpr Duration kShortestInterval = std::chrono::milliseconds(10);

double weight_of(const Sample& sample) {
  return static_cast<double>(std::max(sample.interval, kShortestInterval).count());
}

double priority_of(const Sample& sample) {
  return weight_of(sample) * (1U << kIdBits) / (sample.id + 1.0);
}

bool is_better(const Sample& one, const Sample& other) {
  return weight_of(one) * (other.id + 1.0) > weight_of(other) * (one.id + 1.0);
}

}  // namespace

// SplitMix64. It must differ from the hash by which the agent picks the launches to time.
std::uint32_t sample_id(std::uint64_t seq, std::uint32_t graph_site) {
  std::uint64_t hash = (seq + (std::uint64_t{graph_site} << 40U)) * 0x9e3779b97f4a7c15;
  hash = (hash ^ (hash >> 30U)) * 0xbf58476d1ce4e5b9;
  hash = (hash ^ (hash >> 27U)) * 0x94d049bb133111eb;
  return hash >> (64 - kIdBits);
}

void keep_best(std::vector<Sample>& samples, std::size_t count) {
  if (samples.size() <= count) return;
  std::ranges::sort(samples, std::greater(), priority_of);
  samples.resize(count);
}

void join(std::vector<Sample>& samples, std::size_t ranks) {
  std::ranges::sort(samples, {}, &Sample::id);
  std::vector<Sample> joined;
  for (auto next = samples.begin(); next != samples.end();) {
    Sample whole{.id = next->id, .interval = next->interval, .shortest = next->shortest};
    double total = 0;
    std::int64_t seen_by = 0;
    for (; next != samples.end() && next->id == whole.id; ++next) {
      whole.shortest = std::min(whole.shortest, next->shortest);
      total += seconds(next->total);
      seen_by += next->ranks;
    }
    if (!std::cmp_equal(seen_by, ranks) || ranks == 0) continue;
    whole.total = duration_of(total);
    whole.ranks = static_cast<int>(ranks);
    joined.push_back(whole);
  }
  samples = std::move(joined);
}

std::optional<double> transfer_share(std::span<const Sample> samples, Duration least) {
  if (samples.size() <= kFewest) return std::nullopt;
  const Sample* pause = &*std::ranges::max_element(samples, {}, &Sample::total);
  const double threshold = priority_of(std::ranges::min(samples, {}, priority_of));
  double time = 0;
  double waiting = 0;
  for (const Sample& sample : samples) {
    if (&sample == pause) continue;
    const double stands_for = std::max(1.0, threshold / weight_of(sample));
    const double mean = seconds(sample.total) / sample.ranks;
    const double wait = mean - seconds(sample.shortest);
    time += stands_for * mean;
    if (wait >= seconds(least)) waiting += stands_for * wait;
  }
  return time > 0 ? std::clamp(1 - waiting / time, 0.0, 1.0) : 1;
}

std::optional<double> median_transfer(std::span<const Sample> samples) {
  if (samples.size() < kFewest) return std::nullopt;
  std::vector<Sample> sorted(samples.begin(), samples.end());
  std::ranges::sort(sorted, {}, &Sample::shortest);
  return seconds(sorted[(sorted.size() - 1) / 2].shortest);
}

void Sampler::offer(const Sample& sample) {
  if (samples_.size() == kRoom) {
    if (!is_better(sample, samples_.front())) return;
    std::ranges::pop_heap(samples_, is_better);
    samples_.pop_back();
  }
  samples_.push_back(sample);
  std::ranges::push_heap(samples_, is_better);
}

}  // namespace ncclwatch::perf
