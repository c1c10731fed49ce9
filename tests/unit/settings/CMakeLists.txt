ncclwatch_unit_test(settings SOURCES settings_test.cpp LIBRARIES ncclwatch_settings)
target_compile_definitions(settings_test PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}")
