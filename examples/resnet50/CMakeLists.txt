find_path(GEMMET_STB_INCLUDE_DIR stb_image.h PATH_SUFFIXES stb)
find_library(GEMMET_STB_LIBRARY stb)

add_executable(example_resnet50 main.cpp network.cpp picture.cpp)
target_link_libraries(example_resnet50 PRIVATE example_common)
# All the arithmetic is in the library, and the parsers build in half the time this way.
target_compile_options(example_resnet50 PRIVATE -O0)
if(GEMMET_STB_INCLUDE_DIR AND GEMMET_STB_LIBRARY)
  target_compile_definitions(example_resnet50 PRIVATE HAS_STB)
  target_include_directories(example_resnet50 SYSTEM PRIVATE ${GEMMET_STB_INCLUDE_DIR})
  target_link_libraries(example_resnet50 PRIVATE ${GEMMET_STB_LIBRARY})
endif()
