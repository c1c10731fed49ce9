ncclwatch_unit_test(sim SOURCES cuda_test.cpp nccl_test.cpp LIBRARIES sim_cuda sim_cudart sim_nccl)
