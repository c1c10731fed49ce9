add_executable(soak_rank rank.cpp)
target_link_libraries(soak_rank PRIVATE sim_cudart sim_nccl)
target_compile_options(soak_rank PRIVATE -O0)
set_target_properties(soak_rank PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests)

add_library(heap_gauge SHARED heap_gauge.cpp)
set_target_properties(heap_gauge PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests)
