find_package(prometheus-cpp REQUIRED CONFIG)

ncclwatch_part(serve
  SOURCES control_server.cpp exposition.cpp http_server.cpp job_metrics.cpp metrics.cpp progress.cpp
          status.cpp web.cpp
  USES model collect evidence settings
  LIBRARIES prometheus-cpp::core spdlog::spdlog Threads::Threads)
