find_package(GTest 1.12 REQUIRED CONFIG)
include(GoogleTest)

add_executable(test_lifetimes programs/lifetimes.cpp)
target_link_libraries(test_lifetimes PRIVATE gemmet::gemmet Threads::Threads)
add_executable(test_layers programs/layers.cpp)
target_link_libraries(test_layers PRIVATE gemmet::gemmet)
if(GEMMET_HAS_CUDA)
  find_path(GEMMET_NVTX_INCLUDE_DIR nvtx3/nvToolsExt.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
endif()
if(GEMMET_NVTX_INCLUDE_DIR)
  add_library(test_nvtx_listener MODULE programs/nvtx_listener.cpp)
  target_include_directories(test_nvtx_listener SYSTEM PRIVATE ${GEMMET_NVTX_INCLUDE_DIR})
endif()
add_library(test_future_onednn MODULE programs/future_onednn.cpp)

gemmet_sources(support support/*.cpp)
# It replaces operator new, so only the programs that count allocations have it.
gemmet_take(heap_count support "/heap_count[.]cpp$")
add_library(gemmet_test_support STATIC ${support})
target_include_directories(gemmet_test_support PUBLIC .)
target_compile_options(gemmet_test_support PRIVATE -O2)
target_link_libraries(gemmet_test_support PUBLIC gemmet_internal GTest::gmock_main)
gemmet_precompile(gemmet_test_support fmt/core.h gmock/gmock.h)
gemmet_spare_from_asan(gemmet_test_support)
gemmet_spare_from_asan(gemmet_internal)
if(GEMMET_SANITIZE MATCHES address)
  set_source_files_properties(${PROJECT_SOURCE_DIR}/src/reference/reference.cpp
    TARGET_DIRECTORY gemmet_objects
    PROPERTIES COMPILE_OPTIONS "-fno-sanitize=all;-O2" SKIP_PRECOMPILE_HEADERS ON)
endif()

# A test's own code is not what is slow in it, and builds several times faster unoptimised.
function(gemmet_add_test_program target)
  add_executable(${target} ${ARGN})
  target_compile_options(${target} PRIVATE -O0)
  gemmet_forget_returned_frames(${target})
  target_link_libraries(${target} PRIVATE gemmet_test_support)
  gemmet_precompile(${target} fmt/core.h gmock/gmock.h)
endfunction()

gemmet_sources(tests command/*.cpp conformance/*.cpp tuning/*.cpp unit/*.cpp)
gemmet_add_test_program(gemmet_tests ${tests} ${heap_count})
if(GEMMET_HAS_CUDA)
  gemmet_sources(cuda_tests cuda/*.cpp)
  target_sources(gemmet_tests PRIVATE ${cuda_tests})
  gemmet_sources(hopper cuda/hopper/*.cu)
  if(hopper)
    gemmet_add_hopper_library(gemmet_test_kernels ${hopper})
    target_include_directories(gemmet_test_kernels PRIVATE .)
    target_link_libraries(gemmet_tests PRIVATE gemmet_test_kernels)
  endif()
  # Only Blackwell's cuBLAS reads scalars before it waits, so this reads the kernel's PTX instead.
  add_test(NAME CudaErrata.ScalarsAreWrittenBeforeTheNextKernelStarts
    COMMAND ${CMAKE_CUDA_COMPILER} -std=c++17 -arch=compute_90 --ptx -o -
      -I${PROJECT_SOURCE_DIR}/include -I${PROJECT_SOURCE_DIR}/src
      ${PROJECT_SOURCE_DIR}/src/backends/cuda/common/scalars.cu)
  set_tests_properties(CudaErrata.ScalarsAreWrittenBeforeTheNextKernelStarts PROPERTIES
    PASS_REGULAR_EXPRESSION "griddepcontrol.wait"
    FAIL_REGULAR_EXPRESSION "griddepcontrol.launch_dependents")
endif()
target_link_libraries(gemmet_tests PRIVATE gemmet_tools)
set_source_files_properties(conformance/support_table_test.cpp unit/errata_test.cpp PROPERTIES
  COMPILE_DEFINITIONS GEMMET_DOCS_DIR="${PROJECT_SOURCE_DIR}/docs")
set_source_files_properties(
  tuning/format_test.cpp tuning/store_test.cpp unit/csv_list_test.cpp unit/logs_test.cpp
  PROPERTIES COMPILE_DEFINITIONS GEMMET_DATA_DIR="${CMAKE_CURRENT_SOURCE_DIR}/data")
add_dependencies(gemmet_tests gemmet_command test_layers test_lifetimes test_future_onednn)

# These fill the device's memory, or most of the host's.
set(greedy_tests "Huge.*:Cuda.AFullDevice*")
set(amd_tests "*/rocm:Rocm*:AmdCommand.*")
gtest_discover_tests(gemmet_tests NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
  TEST_FILTER "-${greedy_tests}:${amd_tests}:Onnx.*")
gtest_discover_tests(gemmet_tests NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
  TEST_FILTER "${amd_tests}-${greedy_tests}" PROPERTIES LABELS rocm)
gtest_discover_tests(gemmet_tests NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
  TEST_FILTER "Onnx.*" PROPERTIES LABELS onnx)
gtest_discover_tests(gemmet_tests NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
  TEST_FILTER "${greedy_tests}" PROPERTIES RUN_SERIAL ON)

add_subdirectory(cpu)
add_subdirectory(faults)
add_subdirectory(fuzz)
add_subdirectory(netlib)
add_subdirectory(onnx)
add_subdirectory(rocm)
if(GEMMET_HAS_CUDA)
  add_subdirectory(vendor)
endif()

# All that ThreadSanitizer needs to have built.
if(GEMMET_SANITIZE MATCHES thread)
  gemmet_add_test_program(gemmet_thread_tests conformance/threads_test.cpp)
  add_dependencies(gemmet_thread_tests stand_in_rocblas_7)
  add_test(NAME threads COMMAND gemmet_thread_tests)
  set_property(TEST threads PROPERTY ENVIRONMENT LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/rocm/7
    TSAN_OPTIONS=suppressions=${CMAKE_CURRENT_SOURCE_DIR}/thread_sanitizer.supp)
endif()

if(GEMMET_INSTALL)
  gemmet_add_pytest(package.installed ${CMAKE_CURRENT_SOURCE_DIR}/package/test_installed.py
    LABEL package NEEDS gemmet ENVIRONMENT GEMMET_TEST_BUILD=${PROJECT_BINARY_DIR})
endif()
# These tests build it too, outside. Here the linter sees it.
add_executable(test_package_user EXCLUDE_FROM_ALL package/user/main.cpp)
target_link_libraries(test_package_user PRIVATE gemmet::gemmet)

set(example GEMMET_TEST_EXAMPLE=$<TARGET_FILE:example_resnet50>)
gemmet_add_pytest(example.resnet50_files ${CMAKE_CURRENT_SOURCE_DIR}/models/test_resnet50_files.py
  NEEDS example_resnet50 ENVIRONMENT ${example})
gemmet_add_pytest(example.resnet50 ${CMAKE_CURRENT_SOURCE_DIR}/models/test_resnet50.py
  LABEL models NEEDS example_resnet50 ENVIRONMENT ${example})
set(example GEMMET_TEST_EXAMPLE=$<TARGET_FILE:example_llama>)
gemmet_add_pytest(example.llama_files ${CMAKE_CURRENT_SOURCE_DIR}/models/test_llama_files.py
  NEEDS example_llama ENVIRONMENT ${example})
gemmet_add_pytest(example.llama ${CMAKE_CURRENT_SOURCE_DIR}/models/test_llama.py
  LABEL models NEEDS example_llama ENVIRONMENT ${example})
gemmet_add_pytest(example.train ${CMAKE_CURRENT_SOURCE_DIR}/models/test_train.py
  NEEDS example_train ENVIRONMENT GEMMET_TEST_EXAMPLE=$<TARGET_FILE:example_train>)
