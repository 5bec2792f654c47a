set(GEMMET_AMD_DIR "" CACHE PATH "Where scripts/fetch-rocm.sh put AMD's headers and library")

find_package(Python3 3.9 REQUIRED COMPONENTS Interpreter)
gemmet_sources(tests *_test.cpp)
target_sources(gemmet_tests PRIVATE ${tests})

function(add_rocm_test name)
  add_test(NAME rocm.${name} COMMAND ${ARGN})
  set_tests_properties(rocm.${name} PROPERTIES LABELS rocm SKIP_RETURN_CODE 77)
endfunction()

function(add_stand_in target file release exports)
  add_library(${target} SHARED ${ARGN})
  string(REGEX MATCH "^lib(.+)\\.so\\.(.+)$" parts ${file})
  set(folder ${PROJECT_BINARY_DIR}/rocm/${release})
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${CMAKE_MATCH_1} SOVERSION ${CMAKE_MATCH_2} LIBRARY_OUTPUT_DIRECTORY ${folder})
  set(script ${CMAKE_CURRENT_BINARY_DIR}/${target}.map)
  file(CONFIGURE OUTPUT ${script} CONTENT "${exports}")
  set_target_properties(${target} PROPERTIES LINK_DEPENDS ${script})
  target_link_options(${target} PRIVATE LINKER:--version-script=${script})
  add_dependencies(gemmet_tests ${target})
endfunction()

add_library(stand_in_runtime OBJECT stand_in/hip.cpp)
add_library(stand_in_properties OBJECT stand_in/properties.cpp)
add_library(stand_in_blas OBJECT stand_in/handle.cpp stand_in/matrices.cpp stand_in/vectors.cpp)
target_include_directories(stand_in_blas PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(stand_in_blas PUBLIC gemmet_openblas OpenMP::OpenMP_CXX)
# Its loops over elements are a third of the time of the tests that run on it.
target_compile_options(stand_in_blas PRIVATE -O3 -fvisibility-inlines-hidden)
# Or netlib's library would take the stand-in's calls to CBLAS, and pass them back to gemmet.
target_link_options(stand_in_blas INTERFACE LINKER:--exclude-libs,ALL)
set_target_properties(stand_in_runtime stand_in_properties stand_in_blas PROPERTIES
  POSITION_INDEPENDENT_CODE ON)

# What each release lacks, and the name of its rocBLAS.
set(lacks_5 "*_64; *_math_mode; *R0600;")
set(lacks_6 "_Z*;")
set(lacks_7 "*_set_device_memory_size; *_user_managing_*; *_set_default_*; hipGetDeviceProperties;")
set(blas_5 librocblas.so.0)
set(blas_6 librocblas.so.4)
set(blas_7 librocblas.so.5)
foreach(release 5 6 7)
  set(exports "{ local: ${lacks_${release}} };")
  add_stand_in(stand_in_hip_${release} libamdhip64.so.${release} ${release} "${exports}" stand_in/release.cpp)
  target_compile_definitions(stand_in_hip_${release} PRIVATE STAND_IN_RELEASE=${release})
  target_link_libraries(stand_in_hip_${release} PRIVATE stand_in_runtime stand_in_properties)
  add_stand_in(stand_in_rocblas_${release} ${blas_${release}} ${release} "${exports}")
  target_link_libraries(stand_in_rocblas_${release} PRIVATE stand_in_blas stand_in_hip_${release})
  set(folder ${PROJECT_BINARY_DIR}/rocm/${release})
  file(WRITE ${folder}/rocblas/library/TensileLibrary_lazy_gfx90a.dat "")

  set(on_stand_in ${CMAKE_COMMAND} -E env LD_LIBRARY_PATH=${folder} GEMMET_TEST_NEEDS=rocm)
  add_rocm_test(stand_in_${release} ${on_stand_in} $<TARGET_FILE:gemmet_tests> --gtest_filter=*/rocm:Rocm*-Bench*)
endforeach()
# The rest run on the last of those.
add_rocm_test(bench ${on_stand_in} $<TARGET_FILE:gemmet_tests> --gtest_filter=Bench*/rocm)
add_rocm_test(faults ${on_stand_in} $<TARGET_FILE:gemmet_fault_tests> --gtest_filter=*/rocm)
add_dependencies(gemmet_tests example_amd_vendor_layer)
add_rocm_test(example ${on_stand_in} $<TARGET_FILE:example_amd_vendor_layer>)
foreach(level 1 2 3)
  foreach(type s z)
    add_rocm_test(netlib_${type}${level} ${CMAKE_COMMAND} -E env LD_LIBRARY_PATH=${folder}
      ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/../netlib/run.py
      ${PROJECT_BINARY_DIR} ${GEMMET_NETLIB_DIR} rocm ${level} ${type})
  endforeach()
endforeach()

function(add_skipped_test name)
  add_rocm_test(${name} sh -c "echo 'needs scripts/fetch-rocm.sh and GEMMET_AMD_DIR' && exit 77")
endfunction()

function(use_amd_headers target suite)
  target_include_directories(${target} SYSTEM PRIVATE ${GEMMET_AMD_DIR}/${suite}/usr/include)
  target_compile_definitions(${target} PRIVATE __HIP_PLATFORM_AMD__ __HIP_DISABLE_CPP_FUNCTIONS__
    ROCBLAS_BETA_FEATURES_API ROCBLAS_NO_DEPRECATED_WARNINGS)
endfunction()

foreach(suite old new)
  if(NOT EXISTS ${GEMMET_AMD_DIR}/${suite}/done)
    add_skipped_test(declarations_${suite})
    continue()
  endif()
  add_library(amd_declarations_${suite} OBJECT EXCLUDE_FROM_ALL declarations.cpp)
  use_amd_headers(amd_declarations_${suite} ${suite})
  target_include_directories(amd_declarations_${suite} PRIVATE
    ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(amd_declarations_${suite} PRIVATE fmt::fmt)
  add_rocm_test(declarations_${suite}
    ${CMAKE_COMMAND} --build ${PROJECT_BINARY_DIR} --target amd_declarations_${suite})
  set_tests_properties(rocm.declarations_${suite} PROPERTIES RUN_SERIAL ON)
endforeach()

if(NOT EXISTS ${GEMMET_AMD_DIR}/old/done)
  add_skipped_test(real_library)
  add_skipped_test(real_trace)
  return()
endif()
add_stand_in(pretend_hip libamdhip64.so.5 pretend
  "hip_4.2 { global: *; }; hip_4.3 { global: hipStreamIsCapturing; };
   hip_5.1 { global: hipDeviceGetDefaultMemPool; hipFreeAsync; hipMallocAsync; hipMemPoolTrimTo; };"
  pretend_launches.cpp stand_in/release.cpp)
use_amd_headers(pretend_hip old)
target_compile_definitions(pretend_hip PRIVATE STAND_IN_RELEASE=5)
target_link_libraries(pretend_hip PRIVATE stand_in_runtime)
# AMD's library needs a newer C library than the system may have, so it brings its own.
set(real ${GEMMET_AMD_DIR}/old/usr/lib/x86_64-linux-gnu)
set(on_real ${CMAKE_COMMAND} -E env GEMMET_TEST_NEEDS=rocm ${real}/ld-linux-x86-64.so.2
  --library-path ${PROJECT_BINARY_DIR}/rocm/pretend:${real} $<TARGET_FILE:gemmet_tests>)
add_rocm_test(real_library ${on_real} --gtest_filter=RocmHandle.*:Rocm.Common*:Rocm.Warm*)
# Its logging waits for the device, and so is kept apart from the test of capture.
add_rocm_test(real_trace ${on_real} --gtest_filter=RocmTrace.*)
set_tests_properties(rocm.real_trace PROPERTIES
  ENVIRONMENT "ROCBLAS_LAYER=3;ROCBLAS_LOG_PATH=${CMAKE_CURRENT_BINARY_DIR}/rocblas.log"
  FAIL_REGULAR_EXPRESSION SKIPPED)
