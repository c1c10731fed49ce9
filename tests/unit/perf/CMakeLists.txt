add_library(timed_job STATIC timed_job.cpp)
target_include_directories(timed_job PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(timed_job PUBLIC ncclwatch_perf)

ncclwatch_unit_test(perf SOURCES conclusions_test.cpp figures_test.cpp LIBRARIES timed_job)
