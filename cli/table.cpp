#include "cli/table.h"

#include <fmt/core.h>

#include <algorithm>

#include "lib/base/text.h"

namespace ncclwatch::cli {
namespace {

std::size_t width_of(const std::string& text) {
  return std::ranges::count_if(text, [](unsigned char byte) { return (byte & 0xC0U) != 0x80U; });
}

}  // namespace

void print_table(std::vector<Row> rows) {
  std::vector<std::size_t> widths(rows.front().size());
  for (Row& row : rows) {
    for (std::size_t column = 0; column < row.size(); ++column) {
      row[column] = row[column].empty() ? "-" : printable(row[column]);
      widths[column] = std::max(widths[column], width_of(row[column]));
    }
  }
  for (const Row& row : rows) {
    std::string line;
    for (std::size_t column = 0; column + 1 < row.size(); ++column)
      line.append(row[column]).append(widths[column] - width_of(row[column]) + 2, ' ');
    fmt::print("{}{}\n", line, row.back());
  }
}

}  // namespace ncclwatch::cli
