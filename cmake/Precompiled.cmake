# Parsing these headers is half the time that a small file takes to compile, so it is done once.
# scripts/lint reads each file without them, which shows any #include that is missing.
set(source ${CMAKE_BINARY_DIR}/precompiled.cpp)
file(CONFIGURE OUTPUT ${source} CONTENT "")
add_library(ncclwatch_precompiled OBJECT ${source})
set(NCCLWATCH_PRECOMPILED_LIBRARIES Boost::json fmt::fmt Threads::Threads)
target_link_libraries(ncclwatch_precompiled PRIVATE ${NCCLWATCH_PRECOMPILED_LIBRARIES})
target_precompile_headers(ncclwatch_precompiled PRIVATE
  <algorithm> <chrono> <condition_variable> <deque> <filesystem> <fstream> <functional> <map> <memory>
  <mutex> <optional> <ranges> <set> <span> <string> <thread> <unordered_map> <variant> <vector>
  <boost/json/value.hpp> <fmt/format.h>)

function(ncclwatch_use_precompiled target)
  # The libraries' macros must be the same as when the headers were compiled.
  target_link_libraries(${target} PRIVATE ${NCCLWATCH_PRECOMPILED_LIBRARIES})
  target_precompile_headers(${target} REUSE_FROM ncclwatch_precompiled)
endfunction()
