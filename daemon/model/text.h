#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ncclwatch::model {

// Drops the bytes that are not UTF-8. For all text that comes from a job or the kernel.
std::string valid_utf8(std::string_view bytes);

// Spells out control characters, so that a job's text cannot forge a line or drive a terminal.
std::string printable(std::string_view text);

// "0-36,38-63", from ascending numbers.
std::string format_ranges(const std::vector<int>& numbers);

// "rank 3" or "ranks 0-2,5".
std::string name_ranks(const std::vector<int>& ranks);

}  // namespace ncclwatch::model
