find_package(CLI11 2.1 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(yaml-cpp 0.7 REQUIRED)
find_package(Iconv REQUIRED)
find_path(GEMMET_CSV_INCLUDE_DIR csv.h REQUIRED)
find_library(GEMMET_CSV_LIBRARY csv REQUIRED)

# The command's parts, which the tests and the benchmarks use too.
add_library(gemmet_tools STATIC
  bench/checker.cpp
  bench/cpu_rig.cpp
  bench/layers.cpp
  bench/measure.cpp
  bench/onednn_layers.cpp
  bench/openblas_routines.cpp
  bench/operands.cpp
  bench/rig.cpp
  bench/rocm_rig.cpp
  bench/routines.cpp
  bench/vendor_form.cpp
  lists/amd_arguments.cpp
  lists/built_in.cpp
  lists/call_outlines.cpp
  lists/csv_list.cpp
  lists/csv_record.cpp
  lists/cublaslt_log.cpp
  lists/findings.cpp
  lists/hipblaslt_log.cpp
  lists/layer.cpp
  lists/line_reader.cpp
  lists/list_reader.cpp
  lists/log_reader.cpp
  lists/logs.cpp
  lists/product.cpp
  lists/recorded.cpp
  lists/rocblas_log.cpp
  lists/routine.cpp
  lists/tunable_op.cpp
  lists/words.cpp
  lists/workload.cpp)
target_include_directories(gemmet_tools PUBLIC .)
target_link_libraries(gemmet_tools PUBLIC gemmet_internal nlohmann_json::nlohmann_json
  $<IF:$<TARGET_EXISTS:yaml-cpp::yaml-cpp>,yaml-cpp::yaml-cpp,yaml-cpp>)
target_include_directories(gemmet_tools SYSTEM PRIVATE ${GEMMET_CSV_INCLUDE_DIR})
target_link_libraries(gemmet_tools PRIVATE Iconv::Iconv ${GEMMET_CSV_LIBRARY})
gemmet_precompile(gemmet_tools fmt/core.h nlohmann/json.hpp)
if(GEMMET_HAS_CUDA)
  target_sources(gemmet_tools PRIVATE
    bench/cublas_baselines.cpp bench/cublas_routines.cpp bench/cuda_rig.cpp)
endif()
if(GEMMET_HAS_CUDNN)
  target_sources(gemmet_tools PRIVATE bench/cudnn_baselines.cpp bench/cudnn_layers.cpp)
endif()

add_executable(gemmet_command
  bench_command.cpp info_command.cpp main.cpp problems_command.cpp report.cpp tune_command.cpp)
set_target_properties(gemmet_command PROPERTIES OUTPUT_NAME gemmet)
target_compile_definitions(gemmet_command PRIVATE GEMMET_VERSION="${PROJECT_VERSION}")
# Nothing that is timed is in these files, and they build in a third of the time this way.
target_compile_options(gemmet_command PRIVATE -O0)
gemmet_precompile(gemmet_command fmt/core.h nlohmann/json.hpp)
target_link_libraries(gemmet_command PRIVATE gemmet_tools CLI11::CLI11)
