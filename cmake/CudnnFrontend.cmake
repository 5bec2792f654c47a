# Finds cudnn-frontend's headers, for cuDNN's attention: in GEMMET_CUDNN_FRONTEND_DIR, or else in
# Python's nvidia-cudnn-frontend. src/vendor/ redirects its calls by name, so it takes one release.
set(GEMMET_HAS_CUDNN_FRONTEND OFF)
if(GEMMET_HAS_CUDNN)
  find_program(frontend_python python3 HINTS ${PROJECT_BINARY_DIR}/venv/bin NO_CACHE)
  if(Python_EXECUTABLE)
    set(frontend_python ${Python_EXECUTABLE})
  endif()
  execute_process(COMMAND ${frontend_python} -c "from importlib.metadata import distribution
print(distribution('nvidia-cudnn-frontend').locate_file('include').resolve())"
    OUTPUT_VARIABLE frontend_dir OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_path(frontend_include_dir cudnn_frontend_version.h
    PATHS ${GEMMET_CUDNN_FRONTEND_DIR} ${frontend_dir} NO_DEFAULT_PATH NO_CACHE)
endif()
if(frontend_include_dir)
  file(READ ${frontend_include_dir}/cudnn_frontend_version.h frontend_version)
  if(frontend_version MATCHES "MAJOR_VERSION 1\n.*MINOR_VERSION 18\n")
    set(GEMMET_HAS_CUDNN_FRONTEND ON)
  endif()
endif()
message(STATUS "gemmet: cudnn-frontend 1.18: ${GEMMET_HAS_CUDNN_FRONTEND}")
