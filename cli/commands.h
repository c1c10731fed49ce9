#pragma once

#include <string>
#include <vector>

#include "lib/settings/options.h"

// Each returns the exit code, or throws std::runtime_error with a message for the user.
namespace ncclwatch::cli {

// Where `run` and `dump` store, and `show` looks, unless they are told otherwise.
inline constexpr const char* kLocalDumpDir = "ncclwatch-dumps";

struct Query {
  std::string socket;  // Empty asks every daemon that the user has.
  bool json = false;
  bool full = false;  // A report folds nothing.
};

// Of `run --kill`, once it has ended a hung job.
inline constexpr int kExitCodeOfKill = 111;

// Ends this process by the job's signal if the job ended by one.
int run(const std::vector<settings::Assignment>& flags, bool kill, const std::vector<std::string>& command);

int status(const Query& query);
int show(const Query& query, const std::string& id_or_path, bool as_html);
int dump(const Query& query, const std::string& job, const std::string& dump_dir);
int show_perf(const Query& query, const std::string& job);
// `length` is a duration, or "off".
int snooze(const Query& query, const std::string& job, const std::string& length);
int analyze(const Query& query, const std::vector<std::string>& paths, bool as_html);

}  // namespace ncclwatch::cli
