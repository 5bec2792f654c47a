# Most of a small file's compile time goes on templates that its neighbours instantiate too, and a
# unity build does that once for a group. CMake's own would need all file-local names to be unique.
# scripts/unity.py keeps apart the files whose names collide, each time that CMake runs.

# Has the target compile `files`, which have the same properties, through one generated source.
function(gemmet_add_unity_source target files)
  get_target_property(binary_dir ${target} BINARY_DIR)
  list(GET files 0 first)
  file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR} ${first})
  set(source ${binary_dir}/unity/${name})
  cmake_path(GET source PARENT_PATH folder)
  set(content "")
  foreach(file IN LISTS files)
    # Relative, so that the text is the same in every clone.
    file(RELATIVE_PATH file ${folder} ${file})
    string(APPEND content "#include \"${file}\"\n")
  endforeach()
  file(CONFIGURE OUTPUT ${source} CONTENT "${content}" @ONLY)
  foreach(property COMPILE_DEFINITIONS COMPILE_OPTIONS SKIP_PRECOMPILE_HEADERS)
    get_property(value SOURCE ${first} TARGET_DIRECTORY ${target} PROPERTY ${property})
    set_property(SOURCE ${source} TARGET_DIRECTORY ${target} PROPERTY ${property} ${value})
  endforeach()
  get_target_property(sources ${target} SOURCES)
  list(REMOVE_ITEM sources ${files})
  set_property(TARGET ${target} PROPERTY SOURCES ${sources} ${source})
endfunction()

function(gemmet_use_unity_build target)
  get_target_property(source_dir ${target} SOURCE_DIR)
  get_target_property(sources ${target} SOURCES)
  list(TRANSFORM sources PREPEND ${source_dir}/ REGEX "^[^/]")
  set_property(TARGET ${target} PROPERTY SOURCES ${sources})
  # g++ takes every file but the generated one for a header.
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)

  list(FILTER sources INCLUDE REGEX "[.]cpp$")
  set(flag_sets "")
  foreach(source IN LISTS sources)
    get_property(definitions SOURCE ${source} TARGET_DIRECTORY ${target} PROPERTY COMPILE_DEFINITIONS)
    get_property(options SOURCE ${source} TARGET_DIRECTORY ${target} PROPERTY COMPILE_OPTIONS)
    string(MD5 flags "${definitions} ${options}")
    list(APPEND flag_sets ${flags})
    list(APPEND sources_${flags} ${source})
  endforeach()
  list(REMOVE_DUPLICATES flag_sets)

  foreach(flags IN LISTS flag_sets)
    execute_process(COMMAND python3 ${PROJECT_SOURCE_DIR}/scripts/unity.py ${sources_${flags}}
      OUTPUT_VARIABLE output COMMAND_ERROR_IS_FATAL ANY)
    string(REGEX MATCHALL "[^\n]+" groups "${output}")
    foreach(group IN LISTS groups)
      string(REPLACE "|" ";" files "${group}")
      gemmet_add_unity_source(${target} "${files}")
    endforeach()
  endforeach()
endfunction()

set(unity_targets gemmet_tools gemmet_command gemmet_test_support gemmet_tests gemmet_fault_tests
  gemmet_two_gpu_tests gemmet_vendor_tests)
if(GEMMET_UNITY STREQUAL "ALL")
  list(APPEND unity_targets gemmet_objects)
endif()
foreach(target IN LISTS unity_targets)
  if(TARGET ${target})
    gemmet_use_unity_build(${target})
  endif()
endforeach()
