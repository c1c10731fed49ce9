#pragma once

#include <string>
#include <vector>

namespace ncclwatch::cli {

using Row = std::vector<std::string>;

// The first row has the headings. A cell may hold a job's own text, and an empty one is shown as "-".
void print_table(std::vector<Row> rows);

}  // namespace ncclwatch::cli
