set(GEMMET_SANITIZE "" CACHE STRING "What to give -fsanitize=, such as address,undefined")

if(GEMMET_SANITIZE)
  # Without the build folder in the debug information, ccache serves other clones too.
  set(flags -fsanitize=${GEMMET_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -g1
    -fdebug-prefix-map=${PROJECT_BINARY_DIR}=.)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${flags}>")
  # Instrumented loops are not vectorised. Loaded functions are declared with types of gemmet's own,
  # which only have the vendor's layout.
  add_compile_options("$<$<COMPILE_LANG_AND_ID:CXX,Clang>:-Wno-pass-failed;-fno-sanitize=function>")
  add_link_options(-fsanitize=${GEMMET_SANITIZE})
endif()

# For what makes the tests' data and checks their results, which is most of their time.
function(gemmet_spare_from_asan target)
  if(GEMMET_SANITIZE MATCHES address)
    target_compile_options(${target} PRIVATE -fno-sanitize=all)
  endif()
endfunction()

# A test's unoptimised frames are many, and slow to keep after they return. The library's are kept.
function(gemmet_forget_returned_frames target)
  if(GEMMET_SANITIZE MATCHES address AND CMAKE_CXX_COMPILER_ID STREQUAL Clang)
    target_compile_options(${target} PRIVATE -fsanitize-address-use-after-return=never)
  endif()
endfunction()

# libFuzzer comes with Clang.
set(GEMMET_FUZZ OFF)
if(GEMMET_SANITIZE MATCHES address AND CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  set(GEMMET_FUZZ ON)
endif()
