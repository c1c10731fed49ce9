#include "daemon/model/text.h"

#include <fmt/core.h>

#include <boost/locale/encoding_utf.hpp>

namespace ncclwatch::model {

std::string valid_utf8(std::string_view bytes) {
  return boost::locale::conv::utf_to_utf<char>(bytes.data(), bytes.data() + bytes.size());
}

std::string printable(std::string_view text) {
  std::u32string shown;
  for (const char32_t point : boost::locale::conv::utf_to_utf<char32_t>(std::string(text))) {
    if (point < 0x20 || (point >= 0x7f && point < 0xa0)) {
      const std::string escape = fmt::format("\\x{:02x}", static_cast<unsigned>(point));
      shown.append(escape.begin(), escape.end());
    } else {
      shown += point;
    }
  }
  return boost::locale::conv::utf_to_utf<char>(shown);
}

std::string format_ranges(const std::vector<int>& numbers) {
  std::string text;
  for (std::size_t first = 0; first < numbers.size();) {
    std::size_t last = first;
    while (last + 1 < numbers.size() && numbers[last + 1] - 1 == numbers[last]) ++last;
    text += fmt::format("{}{}", text.empty() ? "" : ",", numbers[first]);
    if (last > first) text += fmt::format("-{}", numbers[last]);
    first = last + 1;
  }
  return text;
}

std::string name_ranks(const std::vector<int>& ranks) {
  return (ranks.size() == 1 ? "rank " : "ranks ") + format_ranges(ranks);
}

}  // namespace ncclwatch::model
