# Sets GEMMET_HAS_CUDA and GEMMET_HAS_CUDNN. Only headers and the static runtime are needed here:
# cuBLAS, cuBLASLt and cuDNN are loaded at run time.
set(GEMMET_HAS_CUDA OFF)
set(GEMMET_HAS_CUDNN OFF)

if(GEMMET_CUDA)
  find_package(CUDAToolkit 12.1 QUIET)
  find_path(GEMMET_CUBLAS_INCLUDE_DIR cublasLt.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
endif()

if(GEMMET_CUDA AND CUDAToolkit_FOUND AND CUDAToolkit_NVCC_EXECUTABLE AND GEMMET_CUBLAS_INCLUDE_DIR)
  if(NOT CMAKE_CUDA_COMPILER)
    set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
  endif()
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
    set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
  endif()
  enable_language(CUDA)
  # nvcc is unreliable on C++20's library headers, so kernels stay in C++17.
  set(CMAKE_CUDA_STANDARD 17)
  set(CMAKE_CUDA_RUNTIME_LIBRARY None)
  add_compile_options($<$<COMPILE_LANGUAGE:CUDA>:-Xfatbin=-compress-all>)
  set(GEMMET_HAS_CUDA ON)

  find_path(GEMMET_CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
  if(GEMMET_CUDNN_INCLUDE_DIR)
    set(GEMMET_HAS_CUDNN ON)
  endif()
endif()

message(STATUS "gemmet: CUDA 12.1 or later: ${GEMMET_HAS_CUDA}; cuDNN 9: ${GEMMET_HAS_CUDNN}")
