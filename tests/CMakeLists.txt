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

add_executable(gemmet_tests
  command/command_test.cpp
  command/tune_command_test.cpp
  conformance/blas_test.cpp
  conformance/context_test.cpp
  conformance/conv_test.cpp
  conformance/copy_test.cpp
  conformance/elementwise_test.cpp
  conformance/graph_test.cpp
  conformance/huge_test.cpp
  conformance/known_faults_test.cpp
  conformance/matmul_test.cpp
  conformance/norm_test.cpp
  conformance/pool_test.cpp
  conformance/process_test.cpp
  conformance/refusals_test.cpp
  conformance/scaled_matmul_test.cpp
  conformance/softmax_test.cpp
  support/array.cpp
  support/candidates.cpp
  support/conformance.cpp
  support/device_test.cpp
  support/draw.cpp
  support/heap_count.cpp
  support/process.cpp
  tuning/search_test.cpp
  tuning/store_test.cpp
  tuning/tuning_test.cpp
  unit/checker_test.cpp
  unit/csv_list_test.cpp
  unit/logs_test.cpp
  unit/numbers_test.cpp
  unit/overlap_test.cpp
  unit/planner_test.cpp
  unit/view_test.cpp)
if(GEMMET_HAS_CUDA)
  target_sources(gemmet_tests PRIVATE cuda/capture_test.cpp cuda/device_test.cpp)
endif()
target_include_directories(gemmet_tests PRIVATE .)
# The tests' own code is not what is slow in them, and it builds in half the time this way.
target_compile_options(gemmet_tests PRIVATE -O1)
target_link_libraries(gemmet_tests PRIVATE gemmet_tools GTest::gmock_main)
gemmet_precompile(gemmet_tests fmt/core.h gmock/gmock.h)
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

add_subdirectory(netlib)
add_subdirectory(onnx)
add_subdirectory(rocm)
if(GEMMET_HAS_CUDA)
  add_subdirectory(vendor)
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
