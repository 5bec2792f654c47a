find_package(CLI11 2.1 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_path(GEMMET_STB_INCLUDE_DIR stb_image.h PATH_SUFFIXES stb)
find_library(GEMMET_STB_LIBRARY stb)

add_executable(example_resnet50 download.cpp main.cpp network.cpp picture.cpp safetensors.cpp)
target_link_libraries(example_resnet50
  PRIVATE gemmet::gemmet CLI11::CLI11 nlohmann_json::nlohmann_json)
# All the arithmetic is in the library, and the parsers build in half the time this way.
target_compile_options(example_resnet50 PRIVATE -O0)
if(GEMMET_STB_INCLUDE_DIR AND GEMMET_STB_LIBRARY)
  target_compile_definitions(example_resnet50 PRIVATE HAS_STB)
  target_include_directories(example_resnet50 SYSTEM PRIVATE ${GEMMET_STB_INCLUDE_DIR})
  target_link_libraries(example_resnet50 PRIVATE ${GEMMET_STB_LIBRARY})
endif()
