# Each checks its own result, and uses only the public API.
foreach(name linear conv_plan)
  add_executable(example_${name} ${name}.cpp)
  target_link_libraries(example_${name} PRIVATE gemmet::gemmet)
  add_test(NAME example.${name} COMMAND example_${name})
endforeach()
