# What lib/, daemon/ and cli/ are built from.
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
set(hot_parts base model collect judge perf cluster recordings)

# ncclwatch_sees(TARGET PART...) links those parts, and lets TARGET include their headers and no others.
function(ncclwatch_sees target)
  foreach(part IN LISTS ARGN)
    target_include_directories(${target} PRIVATE ${CMAKE_BINARY_DIR}/include/${part})
    target_link_libraries(${target} PUBLIC ncclwatch_${part})
  endforeach()
endfunction()

# ncclwatch_part(NAME USES ... LIBRARIES ... EXCEPT ...) makes the library ncclwatch_NAME from every .cpp file
# under this folder, except those whose path from here starts with one of EXCEPT.
function(ncclwatch_part name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "" "USES;LIBRARIES;EXCEPT")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
  foreach(prefix IN LISTS ARG_EXCEPT)
    list(FILTER sources EXCLUDE REGEX ^${prefix})
  endforeach()
  # A folder that holds only a link to this part, under the path by which it is included.
  file(RELATIVE_PATH path ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  set(link ${CMAKE_BINARY_DIR}/include/${name}/${path})
  cmake_path(GET link PARENT_PATH parent)
  file(MAKE_DIRECTORY ${parent})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${link} SYMBOLIC)

  add_library(ncclwatch_${name} STATIC ${sources})
  target_include_directories(ncclwatch_${name} PRIVATE ${CMAKE_BINARY_DIR}/include/${name})
  ncclwatch_sees(ncclwatch_${name} ${ARG_USES})
  target_link_libraries(ncclwatch_${name} PUBLIC ${ARG_LIBRARIES} ${common_libraries})
  if(name IN_LIST hot_parts OR CMAKE_BUILD_TYPE)
    target_precompile_headers(ncclwatch_${name} REUSE_FROM ncclwatch_precompiled)
  else()
    ncclwatch_cold(ncclwatch_${name})
    target_precompile_headers(ncclwatch_${name} REUSE_FROM ncclwatch_precompiled_cold)
  endif()
endfunction()
