#include "daemon/render/html/markup.h"

#include "daemon/model/text.h"

namespace ncclwatch::render {

std::string Markup::escape(std::string_view text) {
  constexpr std::string_view kSpecial = "&<>\"'";
  std::string escaped;
  for (const char byte : model::printable(text)) {
    if (kSpecial.find(byte) == kSpecial.npos) {
      escaped += byte;
    } else {
      escaped += fmt::format("&#{};", static_cast<int>(byte));
    }
  }
  return escaped;
}

}  // namespace ncclwatch::render
