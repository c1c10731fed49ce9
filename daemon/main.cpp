#include <malloc.h>

#include <iomanip>
#include <iostream>

#include "cli/manual/attach.h"
#include "daemon/credentials.h"
#include "daemon/daemon.h"
#include "lib/settings/config_file.h"
#include "lib/settings/flags.h"

namespace ncclwatch::daemon {
namespace {

constexpr const char* kFooter = R"(A duration is a number and a unit: 500ms, 10s, 2m, 1.5h.
Each setting is also a key of the configuration file: --stall-after is stall_after.

To watch one job without root or a daemon, use: ncclwatch run -- COMMAND

Examples:
  ncclwatchd --config /etc/ncclwatch/ncclwatch.yaml
  ncclwatchd --config /etc/ncclwatch/ncclwatch.yaml --check-config
  ncclwatchd --page-after 2m --web.listen-address :19628)";

void tune_allocator() {
  // Each tick frees a snapshot and makes the next. Giving those pages back in between costs a third more CPU.
  mallopt(M_MMAP_THRESHOLD, 4 << 20);
  mallopt(M_TRIM_THRESHOLD, 16 << 20);
  // Probes' threads come and go. They would slowly fill up to 8 arenas for each core, which never shrink.
  mallopt(M_ARENA_MAX, 4);
}

int start(int argc, char** argv) {
  CLI::App app("Watches the NCCL jobs on this node, and says which rank holds a job up.", "ncclwatchd");
  app.footer(kFooter);
  app.set_version_flag("--version", "ncclwatchd " + std::string(settings::version()));
  const CLI::Option* config = app.add_option("--config")
                                  ->description("A YAML file of settings; flags win over it")
                                  ->type_name("FILE");
  const CLI::Option* check =
      app.add_flag("--check-config")
          ->description("Print the settings, check them and their TLS files, and exit");
  std::vector<settings::Assignment> flags;
  for (const settings::Option& option : settings::options()) {
    settings::add_flag_for(app, option, flags)->group("Settings");
  }
  manual::attach(app);
  if (const auto exit_code = settings::parse_arguments(app, argc, argv)) return *exit_code;

  const auto load = [flags, files = config->results()] {
    std::vector<settings::Assignment> given;
    if (!files.empty()) given = settings::read_config(files.front());
    given.insert(given.end(), flags.begin(), flags.end());
    return settings::resolve(given);
  };
  if (check->empty()) return run_daemon(load);

  const settings::Settings resolved = load();
  for (const settings::Option& option : settings::options()) {
    std::cout << option.key << ": " << std::quoted(option.get(resolved)) << '\n';
  }
  Credentials(resolved).check_dates();
  return EXIT_SUCCESS;
}

}  // namespace
}  // namespace ncclwatch::daemon

int main(int argc, char** argv) {
  ncclwatch::daemon::tune_allocator();
  try {
    return ncclwatch::daemon::start(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "ncclwatchd: " << error.what() << '\n';
    return ncclwatch::settings::kUsageError;
  }
}
