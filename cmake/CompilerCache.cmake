# Compiles through ccache if there is one, in a way that lets clones in other folders share results.
if(NOT GEMMET_CCACHE OR CMAKE_CXX_COMPILER_LAUNCHER)
  return()
endif()
find_program(GEMMET_CCACHE_PROGRAM ccache)
if(NOT GEMMET_CCACHE_PROGRAM)
  return()
endif()

if(NOT "$ENV{CCACHE_DIR}" STREQUAL "")
  set(ccache_dir $ENV{CCACHE_DIR})
elseif(NOT "$ENV{XDG_CACHE_HOME}" STREQUAL "")
  set(ccache_dir $ENV{XDG_CACHE_HOME}/gemmet/ccache)
else()
  set(ccache_dir $ENV{HOME}/.cache/gemmet/ccache)
endif()
execute_process(COMMAND sh -c "mkdir -p \"$0\" && test -w \"$0\"" ${ccache_dir}
  RESULT_VARIABLE is_unwritable ERROR_QUIET)
if(is_unwritable)
  return()
endif()

# Depend mode saves a run of the preprocessor on a miss, and sees nvcc's host and device code alike.
# Precompiled headers need the sloppiness, and the inode cache spares hashing them for every file.
set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_DIR=${ccache_dir} CCACHE_BASEDIR=${CMAKE_SOURCE_DIR}
  CCACHE_DEPEND=1 CCACHE_INODECACHE=1
  CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime
  ${GEMMET_CCACHE_PROGRAM})
if(NOT CMAKE_CUDA_COMPILER_LAUNCHER)
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
endif()
