# The target nvidia_headers: CUDA's and NCCL's headers, and no library.
find_path(NCCLWATCH_CUDA_INCLUDE cuda.h HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include REQUIRED)
find_path(NCCLWATCH_NCCL_INCLUDE nccl.h HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include REQUIRED)

add_library(nvidia_headers INTERFACE)
target_include_directories(nvidia_headers SYSTEM INTERFACE ${NCCLWATCH_CUDA_INCLUDE} ${NCCLWATCH_NCCL_INCLUDE})
