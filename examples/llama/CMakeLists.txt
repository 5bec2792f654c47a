# Oniguruma is the engine that tokenizer.json's regular expressions are written for.
find_path(GEMMET_ONIGURUMA_INCLUDE_DIR oniguruma.h)
find_library(GEMMET_ONIGURUMA_LIBRARY onig)

set(parsers chat.cpp config.cpp main.cpp tokenizer.cpp)
add_executable(example_llama
  ${parsers} decoder.cpp generate.cpp linear.cpp model.cpp regex.cpp sampler.cpp timing.cpp
  weights.cpp)
target_link_libraries(example_llama PRIVATE example_common)
# They do no arithmetic, and build in half the time this way.
set_source_files_properties(${parsers} PROPERTIES COMPILE_OPTIONS -O0)
if(GEMMET_ONIGURUMA_INCLUDE_DIR AND GEMMET_ONIGURUMA_LIBRARY)
  target_compile_definitions(example_llama PRIVATE HAS_ONIGURUMA)
  target_include_directories(example_llama SYSTEM PRIVATE ${GEMMET_ONIGURUMA_INCLUDE_DIR})
  target_link_libraries(example_llama PRIVATE ${GEMMET_ONIGURUMA_LIBRARY})
endif()
