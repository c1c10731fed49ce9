find_package(Boost 1.81 REQUIRED CONFIG COMPONENTS json)
find_package(spdlog REQUIRED)
find_package(fmt REQUIRED)
find_package(Threads REQUIRED)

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
  target_link_libraries(ncclwatch_${name} PUBLIC ${ARG_USES} ${ARG_LIBRARIES})
endfunction()

add_subdirectory(model)
add_subdirectory(evidence)
add_subdirectory(diagnose)
add_subdirectory(incident)
add_subdirectory(render)
