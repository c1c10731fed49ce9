add_library(abstract_job STATIC abstract_job.cpp program.cpp random_job.cpp)
target_include_directories(abstract_job PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(abstract_job PUBLIC ncclwatch_model)

ncclwatch_unit_test(judge
  SOURCES casualties_test.cpp disagreement_test.cpp explanations_test.cpp fault_test.cpp graphs_test.cpp
          look_alikes_test.cpp nodes_test.cpp outliers_test.cpp outside_test.cpp patience_test.cpp
          severity_test.cpp property_test.cpp ending_test.cpp
          limits_test.cpp links_test.cpp mixed_forms_test.cpp sites_test.cpp steps_test.cpp
  LIBRARIES abstract_job ncclwatch_judge ncclwatch_report)
