ncclwatch_unit_test(serve SOURCES serve_test.cpp LIBRARIES ncclwatch_serve)
