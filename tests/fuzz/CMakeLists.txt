set(GEMMET_FUZZ_SECONDS 4 CACHE STRING "How long each fuzzer runs as a test")

# Without libFuzzer these are there for the linter.
add_library(fuzz_lists_entry OBJECT EXCLUDE_FROM_ALL lists.cpp)
add_library(fuzz_store_entry OBJECT EXCLUDE_FROM_ALL store.cpp)
foreach(reader lists store)
  target_include_directories(fuzz_${reader}_entry PRIVATE ..)
  target_link_libraries(fuzz_${reader}_entry PUBLIC gemmet_tools)
endforeach()
if(NOT GEMMET_FUZZ)
  return()
endif()

# Only the readers are traced for coverage, as that would slow every other test down.
set(readers tools/families/*.cpp tools/lists/*.cpp src/core/layout.cpp src/families/recorded.cpp
  src/plan/problem_text.cpp src/tune/store*.cpp)
list(TRANSFORM readers PREPEND ${PROJECT_SOURCE_DIR}/)
file(GLOB readers ${readers})
set_source_files_properties(${readers} TARGET_DIRECTORY gemmet_objects gemmet_tools
  PROPERTIES COMPILE_OPTIONS -fsanitize=fuzzer-no-link SKIP_PRECOMPILE_HEADERS ON)
foreach(reader lists store)
  add_executable(fuzz_${reader})
  target_link_libraries(fuzz_${reader} PRIVATE fuzz_${reader}_entry)
  target_link_options(fuzz_${reader} PRIVATE -fsanitize=fuzzer)
endforeach()

# One reader takes lists and logs, and tells them by their content.
foreach(seeds lists logs store)
  string(REPLACE logs lists reader ${seeds})
  set(found ${CMAKE_CURRENT_BINARY_DIR}/${seeds})
  file(MAKE_DIRECTORY ${found})
  add_test(NAME fuzz.${seeds} COMMAND fuzz_${reader} -max_total_time=${GEMMET_FUZZ_SECONDS} -seed=1
    -timeout=10 -verbosity=0 -print_final_stats=1 ${found} ${CMAKE_CURRENT_SOURCE_DIR}/seeds/${seeds})
  set_tests_properties(fuzz.${seeds} PROPERTIES LABELS fuzz)
endforeach()
