# Reading the standard library takes most of a small file's time. Only others' headers are here:
# those that CMake precompiles count as the system's, and get no warnings.
# CMAKE_DISABLE_PRECOMPILE_HEADERS=ON shows whether each file includes what it uses.
function(gemmet_precompile target)
  set(headers algorithm array cmath complex functional map memory mutex optional random ranges set
    span string string_view unordered_map unordered_set variant vector ${ARGN})
  list(TRANSFORM headers REPLACE ".+" "$<$<COMPILE_LANGUAGE:CXX>:<\\0$<ANGLE-R>>")
  target_precompile_headers(${target} PRIVATE ${headers})
endfunction()
