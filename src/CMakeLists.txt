add_library(gemmet_objects OBJECT
  core/activation.cpp
  core/device.cpp
  core/dtypes.cpp
  core/errors.cpp
  core/fork_guard.cpp
  core/journal.cpp
  core/layout.cpp
  core/overlap.cpp
  core/scalar.cpp
  core/strides.cpp
  core/view.cpp
  reference/reference.cpp
  vendor/blas_checks.cpp
  vendor/checks.cpp
  vendor/hip.cpp
  vendor/hip_memory.cpp
  vendor/left_out.cpp
  vendor/library.cpp
  vendor/onednn.cpp
  vendor/openblas.cpp
  vendor/own_library.cpp
  vendor/process.cpp
  vendor/rocblas.cpp
  vendor/rocblas_files.cpp
  vendor/rocblas_routines.cpp
  vendor/trace_range.cpp
  plan/blas_form.cpp
  plan/cache.cpp
  plan/errata.cpp
  plan/handle_pool.cpp
  plan/loop_nest.cpp
  plan/normalise.cpp
  plan/planner.cpp
  plan/problem.cpp
  plan/problem_text.cpp
  plan/queue.cpp
  tune/locked_file.cpp
  tune/oracle.cpp
  tune/store.cpp
  tune/store_title.cpp
  tune/trial.cpp
  tune/tuner.cpp
  rewrites/conv_as_matmul.cpp
  rewrites/recipe.cpp
  rewrites/sequence.cpp
  rewrites/split.cpp
  rewrites/stage_conv.cpp
  rewrites/stage_matmul.cpp
  rewrites/stage_triangular.cpp
  rewrites/unfuse.cpp
  backends/cpu/across_rows.cpp
  backends/cpu/backend.cpp
  backends/cpu/batch_norm.cpp
  backends/cpu/blas_matmul.cpp
  backends/cpu/candidates.cpp
  backends/cpu/convert.cpp
  backends/cpu/elementwise.cpp
  backends/cpu/epilogue.cpp
  backends/cpu/lines.cpp
  backends/cpu/long_gemv.cpp
  backends/cpu/loops.cpp
  backends/cpu/onednn_conv.cpp
  backends/cpu/outer_product.cpp
  backends/cpu/overflow.cpp
  backends/cpu/pooling.cpp
  backends/cpu/reduction.cpp
  backends/cpu/rows.cpp
  backends/cpu/substitution.cpp
  backends/cpu/team.cpp
  backends/cpu/tiled_conv.cpp
  backends/cpu/tiled_matmul.cpp
  backends/cpu/tiles.cpp
  backends/cpu/transpose.cpp
  backends/cpu/triangular.cpp
  backends/cpu/vector_pooling.cpp
  backends/cpu/vector_update.cpp
  backends/rocm/backend.cpp
  backends/rocm/calls.cpp
  backends/rocm/candidates.cpp
  backends/rocm/copy.cpp
  backends/rocm/epilogue.cpp
  backends/rocm/matmul.cpp
  backends/rocm/passes.cpp
  backends/rocm/read_scalars.cpp
  backends/rocm/reductions.cpp
  backends/rocm/staging.cpp
  backends/rocm/sweep.cpp
  backends/rocm/triangular.cpp
  backends/rocm/updates.cpp
  runtime/backends.cpp
  runtime/captures.cpp
  runtime/chooser.cpp
  runtime/context.cpp
  runtime/context_handles.cpp
  runtime/context_state.cpp
  runtime/dlpack.cpp
  runtime/explain.cpp
  runtime/graph.cpp
  runtime/memory.cpp
  runtime/tensor.cpp
  runtime/workspace.cpp
  ops/activate.cpp
  ops/blas_matrices.cpp
  ops/blas_vectors.cpp
  ops/call.cpp
  ops/conv.cpp
  ops/copy.cpp
  ops/fill.cpp
  ops/matmul.cpp
  ops/norm.cpp
  ops/pack_channels.cpp
  ops/plan_form.cpp
  ops/pool.cpp
  ops/scaled_matmul.cpp
  ops/softmax.cpp)
set_target_properties(gemmet_objects PROPERTIES
  POSITION_INDEPENDENT_CODE ON
  CXX_VISIBILITY_PRESET hidden
  CUDA_VISIBILITY_PRESET hidden
  VISIBILITY_INLINES_HIDDEN ON)
target_include_directories(gemmet_objects PUBLIC ${PROJECT_SOURCE_DIR}/include .)
target_link_libraries(gemmet_objects
  PUBLIC fmt::fmt gemmet_openblas OpenMP::OpenMP_CXX Threads::Threads ${CMAKE_DL_LIBS})
# Neither errno nor floating-point traps are looked at, and both keep loops from being vectorised.
target_compile_options(gemmet_objects PRIVATE
  "$<$<COMPILE_LANGUAGE:CXX>:-fno-math-errno;-fno-trapping-math>")
gemmet_precompile(gemmet_objects fmt/core.h)

if(GEMMET_HAS_CUDA)
  target_sources(gemmet_objects PRIVATE
    vendor/cublas.cpp
    vendor/cublas_routines.cpp
    vendor/cublas_terms.cpp
    vendor/cublaslt.cpp
    vendor/cublaslt_descriptors.cpp
    vendor/cublaslt_logger.cpp
    vendor/cuda.cpp
    vendor/cuda_context.cpp
    vendor/cuda_memory.cpp
    vendor/tensor_map.cpp
    backends/cuda/aligned.cpp
    backends/cuda/backend.cpp
    backends/cuda/batch_norm.cpp
    backends/cuda/candidates.cpp
    backends/cuda/conv_rules.cpp
    backends/cuda/conversion.cpp
    backends/cuda/cublas_routines.cpp
    backends/cuda/cublaslt_algorithms.cpp
    backends/cuda/cublaslt_lowering.cpp
    backends/cuda/cublaslt_matmul.cpp
    backends/cuda/depthwise_conv.cpp
    backends/cuda/direct_conv.cpp
    backends/cuda/elementwise.cpp
    backends/cuda/few_rows.cpp
    backends/cuda/folded_conv.cpp
    backends/cuda/grouped_conv.cpp
    backends/cuda/hopper_matmul.cpp
    backends/cuda/hopper_tiling.cpp
    backends/cuda/loops.cpp
    backends/cuda/matmul_rules.cpp
    backends/cuda/outer_product.cpp
    backends/cuda/pooling.cpp
    backends/cuda/queue.cpp
    backends/cuda/redo_nan.cpp
    backends/cuda/rows.cpp
    backends/cuda/scaled_matmul.cpp
    backends/cuda/substitution.cpp
    backends/cuda/vectors.cpp
    backends/cuda/kernels/aligned.cu
    backends/cuda/kernels/any_rows.cu
    backends/cuda/kernels/batch_norm.cu
    backends/cuda/kernels/contiguous_rows.cu
    backends/cuda/kernels/conversion.cu
    backends/cuda/kernels/depthwise_conv.cu
    backends/cuda/kernels/direct_conv.cu
    backends/cuda/kernels/elementwise.cu
    backends/cuda/kernels/few_rows.cu
    backends/cuda/kernels/folded_conv.cu
    backends/cuda/kernels/global_pooling.cu
    backends/cuda/kernels/grouped_conv.cu
    backends/cuda/kernels/loops.cu
    backends/cuda/kernels/outer_product.cu
    backends/cuda/kernels/pooling.cu
    backends/cuda/kernels/realign.cu
    backends/cuda/kernels/redo_nan.cu
    backends/cuda/kernels/scalars.cu
    backends/cuda/kernels/scaled_sums.cu
    backends/cuda/kernels/staged_rows.cu
    backends/cuda/kernels/substitution.cu
    backends/cuda/kernels/target.cu
    backends/cuda/kernels/thirds.cu
    backends/cuda/kernels/triangular.cu
    backends/cuda/kernels/vector_reductions.cu
    backends/cuda/kernels/vector_updates.cu)
  # wgmma exists only for sm_90a, and has no PTX that later cards could run.
  add_library(gemmet_hopper STATIC backends/cuda/kernels/hopper/matmul.cu)
  set_target_properties(gemmet_hopper PROPERTIES
    POSITION_INDEPENDENT_CODE ON CUDA_VISIBILITY_PRESET hidden CUDA_ARCHITECTURES OFF)
  target_compile_options(gemmet_hopper PRIVATE -gencode=arch=compute_90a,code=sm_90a)
  target_include_directories(gemmet_hopper PRIVATE ${PROJECT_SOURCE_DIR}/include .)
  target_link_libraries(gemmet_hopper PRIVATE CUDA::cudart_static)
  target_link_libraries(gemmet_objects PUBLIC gemmet_hopper CUDA::cudart_static)
  target_include_directories(gemmet_objects SYSTEM PUBLIC ${GEMMET_CUBLAS_INCLUDE_DIR})
  set_source_files_properties(vendor/cuda.cpp PROPERTIES
    COMPILE_DEFINITIONS GEMMET_CUDA_LIBRARY_DIR="${CUDAToolkit_LIBRARY_DIR}")
  if(GEMMET_HAS_CUDNN)
    target_sources(gemmet_objects PRIVATE
      vendor/cudnn.cpp
      vendor/cudnn_arrays.cpp
      vendor/cudnn_graph.cpp
      vendor/cudnn_operations.cpp
      vendor/cudnn_plans.cpp
      vendor/cudnn_windows.cpp
      backends/cuda/cudnn_conv.cpp)
    target_include_directories(gemmet_objects SYSTEM PUBLIC ${GEMMET_CUDNN_INCLUDE_DIR})
  else()
    target_sources(gemmet_objects PRIVATE backends/cuda/without_cudnn.cpp)
  endif()
else()
  target_sources(gemmet_objects PRIVATE backends/cuda/without_toolkit.cpp)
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
# Only source compatibility is promised, so each minor release has a soname of its own.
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
add_library(gemmet_internal STATIC EXCLUDE_FROM_ALL reference/blas.cpp reference/layers.cpp)
target_compile_options(gemmet_internal PRIVATE -O2)
target_link_libraries(gemmet_internal PUBLIC gemmet_objects)
