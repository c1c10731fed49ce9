find_package(CLI11 REQUIRED)

add_subdirectory(manual)
add_subdirectory(doctor)
add_subdirectory(recordings)
add_subdirectory(selftest)

ncclwatch_part(cli
  USES base proto model judge recordings report perf store settings
  LIBRARIES ${CMAKE_DL_LIBS}
  EXCEPT main.cpp doctor/ manual/ recordings/ selftest/)

file(READ ${PROJECT_SOURCE_DIR}/deploy/etcd/etcd.yaml ETCD_EXAMPLE)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/deploy/etcd/etcd.yaml)
configure_file(site/etcd_example.cpp.in etcd_example.cpp @ONLY)
target_sources(ncclwatch_cli PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/etcd_example.cpp)

add_executable(ncclwatch_command main.cpp)
ncclwatch_sees(ncclwatch_command base proto model settings cli doctor selftest)
ncclwatch_cold(ncclwatch_command)
target_link_libraries(ncclwatch_command PRIVATE CLI11::CLI11)
set_target_properties(ncclwatch_command PROPERTIES OUTPUT_NAME ncclwatch)
ncclwatch_manual(ncclwatch_command ncclwatch 1)
