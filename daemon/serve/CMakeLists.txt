find_package(prometheus-cpp REQUIRED CONFIG)

ncclwatch_part(serve
  USES base proto model judge report perf store settings collect evidence cluster oncall
  LIBRARIES prometheus-cpp::core spdlog::spdlog)
