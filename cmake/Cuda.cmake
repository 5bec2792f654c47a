# Sets GEMMET_HAS_CUDA and GEMMET_HAS_CUDNN. Only headers and the static runtime are needed here:
# cuBLAS, cuBLASLt and cuDNN are loaded at run time.
set(GEMMET_HAS_CUDA OFF)
set(GEMMET_HAS_CUDNN OFF)
set(hopper_code sm_90a)

# Sets `list` to those of the default architectures that this machine's cards would run.
function(gemmet_architectures_of_cards list)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
    RESULT_VARIABLE failed OUTPUT_VARIABLE output ERROR_QUIET TIMEOUT 30)
  string(REGEX MATCHALL "[0-9]+[.][0-9]" capabilities "${output}")
  if(failed OR NOT capabilities)
    # A driver without a working nvidia-smi may have any card. WSL's device is /dev/dxg.
    set(capabilities "")
    if(EXISTS /dev/nvidiactl OR EXISTS /dev/dxg)
      set(capabilities 8.0 9.0 10.0)
    endif()
  endif()
  set(${list} "")
  foreach(capability IN LISTS capabilities)
    if(capability VERSION_LESS 9.0)
      list(APPEND ${list} 80-real)
    elseif(capability VERSION_EQUAL 9.0)
      list(APPEND ${list} 90-real)
    else()
      list(APPEND ${list} 90-virtual)
    endif()
  endforeach()
  list(REMOVE_DUPLICATES ${list})
  return(PROPAGATE ${list})
endfunction()

if(GEMMET_CUDA AND GEMMET_THIS_MACHINE)
  gemmet_architectures_of_cards(CMAKE_CUDA_ARCHITECTURES)
  if(NOT CMAKE_CUDA_ARCHITECTURES)
    message(STATUS "gemmet: no NVIDIA card here, so this build leaves CUDA out")
    set(GEMMET_CUDA OFF)
  elseif(NOT 90-real IN_LIST CMAKE_CUDA_ARCHITECTURES)
    # Host code links to the Hopper kernels, but no card here runs them, so PTX will do.
    set(hopper_code compute_90a)
  endif()
endif()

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

# Adds a static library of kernels for sm_90a alone: no other card has wgmma, even through PTX.
function(gemmet_add_hopper_library target)
  add_library(${target} STATIC ${ARGN})
  set_target_properties(${target} PROPERTIES
    POSITION_INDEPENDENT_CODE ON CUDA_VISIBILITY_PRESET hidden CUDA_ARCHITECTURES OFF)
  target_compile_options(${target} PRIVATE -gencode=arch=compute_90a,code=${hopper_code})
  target_include_directories(${target} PRIVATE
    ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${target} PRIVATE CUDA::cudart_static)
endfunction()

message(STATUS "gemmet: CUDA 12.1 or later: ${GEMMET_HAS_CUDA}; cuDNN 9: ${GEMMET_HAS_CUDNN}")
