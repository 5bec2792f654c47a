gemmet_sources(sources *.cpp *.cu)
gemmet_take(reference sources "^reference/")
gemmet_take(without_toolkit sources "/without_toolkit[.]cpp$")
gemmet_take(without_cudnn sources "/without_cudnn[.]cpp$")
gemmet_take(loaded_openblas sources "/openblas_loaded[.]cpp$")
gemmet_take(linked_openblas sources "/openblas_linked[.]cpp$")
gemmet_take(without_frontend sources "/without_frontend[.]cpp$")
gemmet_take(frontend sources "/cudnn_frontend[^/]*$")
gemmet_take(cudnn sources "/cudnn[^/]*$")
gemmet_take(hopper sources "/hopper/.*[.]cu$")
gemmet_take(cuda sources "^backends/cuda/|^vendor/(cuda|cublas|tensor_map)")
# The tuner needs these files of the reference. The rest is for the command and the tests.
gemmet_take(tuner_reference reference "/(reference|attention|fused_matmul|grouped_matmul|packed|layers)[.]cpp$")

add_library(gemmet_objects OBJECT ${sources} ${tuner_reference})
set_target_properties(gemmet_objects PROPERTIES
  POSITION_INDEPENDENT_CODE ON
  CXX_VISIBILITY_PRESET hidden
  CUDA_VISIBILITY_PRESET hidden
  VISIBILITY_INLINES_HIDDEN ON)
target_include_directories(gemmet_objects PUBLIC ${PROJECT_SOURCE_DIR}/include .)
target_link_libraries(gemmet_objects
  PUBLIC fmt::fmt $<TARGET_NAME_IF_EXISTS:gemmet_openblas> OpenMP::OpenMP_CXX Threads::Threads
  ${CMAKE_DL_LIBS})
if(GEMMET_OPENBLAS_FILES)
  target_sources(gemmet_objects PRIVATE ${loaded_openblas})
else()
  target_sources(gemmet_objects PRIVATE ${linked_openblas})
endif()
# Neither errno nor floating-point traps are looked at, and both keep loops from being vectorised.
target_compile_options(gemmet_objects PRIVATE
  "$<$<COMPILE_LANGUAGE:CXX>:-fno-math-errno;-fno-trapping-math>")
gemmet_precompile(gemmet_objects fmt/core.h)
if(GEMMET_SANITIZE)
  # These layers have no hot loops, and their instrumented code is slow to optimise.
  gemmet_take(cold sources "^(families|ops|rewrites|runtime|vendor)/")
  set_source_files_properties(${cold} PROPERTIES COMPILE_OPTIONS -O0)
endif()

if(GEMMET_HAS_CUDA)
  target_sources(gemmet_objects PRIVATE ${cuda})
  # Batch invariance needs each of their kernels and loops to round alike.
  set_source_files_properties(
    backends/cuda/attention/mma/segments.cu backends/cuda/norm/ordered_softmax.cu
    PROPERTIES COMPILE_OPTIONS "$<IF:$<CUDA_COMPILER_ID:NVIDIA>,--fmad=false,-ffp-contract=off>")
  gemmet_add_hopper_library(gemmet_hopper ${hopper})
  target_link_libraries(gemmet_objects PUBLIC gemmet_hopper CUDA::cudart_static)
  target_include_directories(gemmet_objects SYSTEM PUBLIC ${GEMMET_CUBLAS_INCLUDE_DIR})
  set_source_files_properties(vendor/cuda.cpp PROPERTIES
    COMPILE_DEFINITIONS GEMMET_CUDA_LIBRARY_DIR="${CUDAToolkit_LIBRARY_DIR}")
  if(GEMMET_HAS_CUDNN)
    target_sources(gemmet_objects PRIVATE ${cudnn})
    target_include_directories(gemmet_objects SYSTEM PUBLIC ${GEMMET_CUDNN_INCLUDE_DIR})
  else()
    target_sources(gemmet_objects PRIVATE ${without_cudnn})
  endif()
  if(GEMMET_HAS_CUDNN_FRONTEND)
    target_sources(gemmet_objects PRIVATE ${frontend})
    # It only builds descriptors, and is slow to compile.
    set_source_files_properties(vendor/cudnn_frontend_attention.cpp PROPERTIES
      COMPILE_OPTIONS "-O0;-isystem${frontend_include_dir}" SKIP_PRECOMPILE_HEADERS ON)
  else()
    target_sources(gemmet_objects PRIVATE ${without_frontend})
  endif()
else()
  target_sources(gemmet_objects PRIVATE ${without_toolkit})
endif()

# What users link: the public API alone.
add_library(gemmet SHARED)
add_library(gemmet::gemmet ALIAS gemmet)
target_link_libraries(gemmet PRIVATE gemmet_objects)
target_include_directories(gemmet PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(gemmet PUBLIC cxx_std_20)
target_link_options(gemmet PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
# Clang leaves a sanitizer's runtime to the program.
if(NOT GEMMET_SANITIZE)
  target_link_options(gemmet PRIVATE LINKER:--no-undefined)
endif()
# The ABI may change in any release, so each minor release has a soname of its own.
set_target_properties(gemmet PROPERTIES
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

# These tell users, too, which of include/gemmet/vendor/ they can link.
foreach(feature GEMMET_HAS_CUDA GEMMET_HAS_CUDNN)
  if(${feature})
    target_compile_definitions(gemmet_objects PUBLIC ${feature})
    target_compile_definitions(gemmet INTERFACE ${feature})
  endif()
endforeach()

# What the command, the tests and the benchmarks link: all of src/, with all of the reference.
add_library(gemmet_internal STATIC EXCLUDE_FROM_ALL ${reference})
target_compile_options(gemmet_internal PRIVATE -O2)
target_link_libraries(gemmet_internal PUBLIC gemmet_objects)
