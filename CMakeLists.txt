cmake_minimum_required(VERSION 3.25)
project(gemmet VERSION 0.1.0 LANGUAGES CXX)

option(GEMMET_CUDA "Build the NVIDIA back end if the CUDA toolkit is found" ON)
option(GEMMET_TESTS "Build the tests, the examples and the benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(GEMMET_WERROR "Treat compiler warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

include(cmake/Dependencies.cmake)
include(cmake/Cuda.cmake)
include(cmake/PrecompiledHeaders.cmake)

add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wpedantic;-Wshadow;-Wconversion;-Wno-sign-conversion>"
  "$<$<AND:$<COMPILE_LANGUAGE:CXX>,$<BOOL:${GEMMET_WERROR}>>:-Werror>"
  "$<$<AND:$<COMPILE_LANGUAGE:CUDA>,$<BOOL:${GEMMET_WERROR}>>:--Werror=all-warnings>")

add_subdirectory(src)
add_subdirectory(tools)
if(GEMMET_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(examples)
  add_subdirectory(benchmarks)
endif()
