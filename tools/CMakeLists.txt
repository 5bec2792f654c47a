find_package(CLI11 2.1 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(yaml-cpp 0.7 REQUIRED)
find_package(Iconv REQUIRED)
find_path(GEMMET_CSV_INCLUDE_DIR csv.h REQUIRED)
find_library(GEMMET_CSV_LIBRARY csv REQUIRED)

gemmet_sources(sources *.cpp)
gemmet_take(command sources "^[^/]+$")
gemmet_take(cudnn sources "/cudnn_[^/]*$")
gemmet_take(cuda sources "(^|/)(cuda/|cuda_|cublas_)")

# The command's parts, which the tests and the benchmarks use too.
add_library(gemmet_tools STATIC ${sources})
target_include_directories(gemmet_tools PUBLIC .)
target_link_libraries(gemmet_tools PUBLIC gemmet_internal nlohmann_json::nlohmann_json
  $<IF:$<TARGET_EXISTS:yaml-cpp::yaml-cpp>,yaml-cpp::yaml-cpp,yaml-cpp>)
target_include_directories(gemmet_tools SYSTEM PRIVATE ${GEMMET_CSV_INCLUDE_DIR})
target_link_libraries(gemmet_tools PRIVATE Iconv::Iconv ${GEMMET_CSV_LIBRARY})
gemmet_precompile(gemmet_tools fmt/core.h)
if(GEMMET_HAS_CUDA)
  target_sources(gemmet_tools PRIVATE ${cuda})
endif()
if(GEMMET_HAS_CUDNN)
  target_sources(gemmet_tools PRIVATE ${cudnn})
endif()

add_executable(gemmet_command ${command})
set_target_properties(gemmet_command PROPERTIES OUTPUT_NAME gemmet)
target_compile_definitions(gemmet_command PRIVATE GEMMET_VERSION="${PROJECT_VERSION}")
# Nothing that is timed is in these files, and they build in a third of the time this way.
target_compile_options(gemmet_command PRIVATE -O0)
gemmet_precompile(gemmet_command fmt/core.h nlohmann/json.hpp)
target_link_libraries(gemmet_command PRIVATE gemmet_tools CLI11::CLI11)
