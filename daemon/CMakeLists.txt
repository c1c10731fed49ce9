find_package(CLI11 REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(libsystemd REQUIRED IMPORTED_TARGET libsystemd)

set(parts collect evidence cluster oncall kubernetes serve)
foreach(part IN LISTS parts)
  add_subdirectory(${part})
endforeach()

list(TRANSFORM parts APPEND / OUTPUT_VARIABLE folders)
ncclwatch_part(daemon
  USES base proto model judge report perf store settings ${parts}
  LIBRARIES spdlog::spdlog PkgConfig::libsystemd
  EXCEPT main.cpp ${folders})

add_executable(ncclwatchd main.cpp)
ncclwatch_sees(ncclwatchd base proto model settings daemon)
ncclwatch_cold(ncclwatchd)
target_link_libraries(ncclwatchd PRIVATE CLI11::CLI11)
ncclwatch_manual(ncclwatchd ncclwatchd 8)
