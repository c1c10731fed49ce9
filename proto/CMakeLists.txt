# Headers only. Users see this folder and nothing else of the tree.
set(view ${CMAKE_BINARY_DIR}/include/proto)
file(MAKE_DIRECTORY ${view})
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${view}/proto SYMBOLIC)
add_library(ncclwatch_proto INTERFACE)
target_include_directories(ncclwatch_proto INTERFACE ${view})
