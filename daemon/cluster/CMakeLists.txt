find_package(ZLIB REQUIRED)

ncclwatch_part(cluster
  USES base proto model judge perf
  LIBRARIES spdlog::spdlog ZLIB::ZLIB)
