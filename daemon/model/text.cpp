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

}  // namespace ncclwatch::model
