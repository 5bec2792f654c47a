add_executable(example_train adamw.cpp main.cpp model.cpp parameters.cpp)
target_link_libraries(example_train PRIVATE example_common)
# It does no arithmetic, and builds in half the time this way.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)
