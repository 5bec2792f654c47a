find_package(CLI11 2.1 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)

# What the examples that run pretrained models share.
add_library(example_common STATIC download.cpp json_file.cpp safetensors.cpp)
target_include_directories(example_common PUBLIC ..)
target_link_libraries(example_common
  PUBLIC gemmet::gemmet CLI11::CLI11 nlohmann_json::nlohmann_json)
# Only the JSON parser reads enough to repay the time that it takes to optimise.
set_source_files_properties(download.cpp safetensors.cpp PROPERTIES COMPILE_OPTIONS -O0)
