find_package(Boost 1.81 REQUIRED CONFIG COMPONENTS json)
find_package(spdlog REQUIRED)
find_package(fmt REQUIRED)
find_package(Threads REQUIRED)

set(common_headers
  <algorithm> <chrono> <condition_variable> <deque> <filesystem> <fstream> <functional> <map> <memory>
  <mutex> <optional> <ranges> <set> <span> <string> <thread> <unordered_map> <variant> <vector>
  <boost/json/value.hpp> <fmt/format.h>)
# Every part links these too, since their macros must be the same as in the precompiled header.
set(common_libraries Boost::json fmt::fmt Threads::Threads)
# A precompiled header fits only the optimisation level that it was made with.
foreach(target ncclwatch_precompiled ncclwatch_precompiled_cold)
  ncclwatch_precompile(${target} ${common_headers})
  target_link_libraries(${target} PRIVATE ${common_libraries})
endforeach()
ncclwatch_cold(ncclwatch_precompiled_cold)

# Their work grows with a job's operations or ranks.
set(hot_parts model collect diagnose cluster)

# ncclwatch_part(NAME SOURCES ... USES ... LIBRARIES ...) makes the library ncclwatch_NAME from this
# folder. It can include and link only its own headers and those of the parts that it USES.
function(ncclwatch_part name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "" "SOURCES;USES;LIBRARIES")
  set(view ${CMAKE_BINARY_DIR}/include/${name})
  file(MAKE_DIRECTORY ${view}/daemon)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${view}/daemon/${name} SYMBOLIC)
  list(TRANSFORM ARG_USES PREPEND ncclwatch_)
  add_library(ncclwatch_${name} STATIC ${ARG_SOURCES})
  target_include_directories(ncclwatch_${name} PUBLIC ${view})
  target_link_libraries(ncclwatch_${name} PUBLIC ${ARG_USES} ${ARG_LIBRARIES} PRIVATE ${common_libraries})
  if(name IN_LIST hot_parts OR CMAKE_BUILD_TYPE)
    target_precompile_headers(ncclwatch_${name} REUSE_FROM ncclwatch_precompiled)
  else()
    ncclwatch_cold(ncclwatch_${name})
    target_precompile_headers(ncclwatch_${name} REUSE_FROM ncclwatch_precompiled_cold)
  endif()
endfunction()

add_subdirectory(model)
add_subdirectory(net)
add_subdirectory(collect)
add_subdirectory(evidence)
add_subdirectory(diagnose)
add_subdirectory(incident)
add_subdirectory(cluster)
add_subdirectory(actions)
add_subdirectory(render)
add_subdirectory(settings)
add_subdirectory(manual)
add_subdirectory(doctor)
add_subdirectory(cli)
add_subdirectory(serve)
add_subdirectory(main)

ncclwatch_cold(ncclwatch_command ncclwatchd ncclwatch-unwind)
