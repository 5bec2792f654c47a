# gemmet's OpenBLAS is its own, so that no other BLAS in the process can take its calls or share its
# state. OpenBLAS picks kernels by the processor's model, and a distribution's takes a newer one for
# a Prescott. So PyPI's current scipy-openblas32 comes first: a copy of it is loaded at run time.
if(GEMMET_SCIPY_OPENBLAS)
  if(Python_EXECUTABLE)
    set(openblas_python ${Python_EXECUTABLE})
  else()
    find_program(openblas_python python3 HINTS ${PROJECT_BINARY_DIR}/venv/bin NO_CACHE)
  endif()
  execute_process(
    COMMAND ${openblas_python} -c "import scipy_openblas32 as blas; print(blas.get_lib_dir())"
    OUTPUT_VARIABLE openblas_dir OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()

set(GEMMET_OPENBLAS_FILES "")
if(openblas_dir AND EXISTS ${openblas_dir}/libscipy_openblas.so)
  message(STATUS "gemmet: OpenBLAS from ${openblas_dir}")
  # Some releases bring a Fortran runtime. The licence has to travel with them.
  file(GLOB GEMMET_OPENBLAS_FILES ${openblas_dir}/*.so*
    ${openblas_dir}/../../scipy_openblas32-*.dist-info/licenses/LICENSE*)
  file(COPY ${GEMMET_OPENBLAS_FILES} DESTINATION ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/gemmet)
  list(APPEND CMAKE_BUILD_RPATH ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/gemmet)
else()
  message(STATUS "gemmet: the system's OpenBLAS")
endif()

# The system's is linked statically, and the version scripts hide its symbols. Its OpenMP build
# starts no threads of its own. The tests' stand-in for rocBLAS always computes with it.
if(NOT GEMMET_OPENBLAS_FILES OR GEMMET_TESTS)
  find_library(GEMMET_OPENBLAS_ARCHIVE libopenblas.a PATH_SUFFIXES openblas-openmp REQUIRED)
  find_path(GEMMET_OPENBLAS_INCLUDE_DIR openblas_config.h
    PATH_SUFFIXES openblas-openmp openblas-pthread openblas-serial openblas REQUIRED)
  add_library(gemmet_openblas STATIC IMPORTED GLOBAL)
  set_target_properties(gemmet_openblas PROPERTIES
    IMPORTED_LOCATION ${GEMMET_OPENBLAS_ARCHIVE}
    INTERFACE_INCLUDE_DIRECTORIES ${GEMMET_OPENBLAS_INCLUDE_DIR})
endif()

# Installs the copy into `folder`, if there is one, where a target installed in `from` finds it.
function(gemmet_install_openblas target from folder)
  if(GEMMET_OPENBLAS_FILES)
    install(FILES ${GEMMET_OPENBLAS_FILES} DESTINATION ${folder})
    foreach(path from folder)
      cmake_path(ABSOLUTE_PATH ${path} BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX})
    endforeach()
    file(RELATIVE_PATH relative ${from} ${folder})
    set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH $ORIGIN/${relative})
  endif()
endfunction()
