ncclwatch_unit_test(fleet
  SOURCES fleet.cpp fleet_test.cpp memory_etcd.cpp survey_test.cpp
  LIBRARIES abstract_job timed_job ncclwatch_daemon)
# Here the run takes longer than the compiler.
target_compile_options(fleet_test PRIVATE -O1)
