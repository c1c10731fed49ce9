find_package(CLI11 REQUIRED)

ncclwatch_part(main
  SOURCES announcement.cpp control.cpp daemon.cpp dump_writer.cpp run_log.cpp watchdog.cpp worker.cpp
  USES model settings collect evidence diagnose incident render serve
  LIBRARIES spdlog::spdlog Threads::Threads)

add_executable(ncclwatchd main.cpp)
target_link_libraries(ncclwatchd PRIVATE ncclwatch_main CLI11::CLI11)
