#pragma once

#include <filesystem>
#include <string>
#include <vector>

// Finding dumps where users have copied them.
namespace ncclwatch::cli {

// Copies from several nodes have the same names, so they get a folder each, or are renamed.
bool is_named_like_a_dump(const std::filesystem::path& file);

// Ascending, since ids begin with the time. It leaves out hidden ones, an editor's or an archive's.
std::vector<std::filesystem::path> files_below(const std::filesystem::path& folder);

// The node's dumps are closed to users, so a path there is asked for by the id that it holds.
std::string id_in(std::filesystem::path path);

bool is_readable(const std::filesystem::path& path);

}  // namespace ncclwatch::cli
