cmake_minimum_required(VERSION 3.25)

include(cmake/Ccache.cmake)
project(ncclwatch VERSION 0.1.0 LANGUAGES C CXX)

option(NCCLWATCH_DAEMON "Build ncclwatchd and ncclwatch; off leaves only what needs glibc alone" ON)
option(NCCLWATCH_TESTS "Build the test programs and benchmarks" OFF)

include(cmake/Compiler.cmake)
include(cmake/NvidiaHeaders.cmake)
include(cmake/Precompiled.cmake)

add_subdirectory(proto)
add_subdirectory(agent)
if(NCCLWATCH_DAEMON)
  add_subdirectory(daemon)
endif()
include(cmake/Install.cmake)

add_subdirectory(tests/sim)
if(NCCLWATCH_TESTS)
  enable_testing()
  include(cmake/UnitTests.cmake)
  add_subdirectory(tests/unit)
  add_subdirectory(tests/bench)
  add_subdirectory(tests/soak)
endif()
