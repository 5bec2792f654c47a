find_package(Threads REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(fmt 9 REQUIRED)

# OpenBLAS's OpenMP build shares gemmet's threads. The others work too, but keep a second pool.
find_library(GEMMET_OPENBLAS_LIBRARY openblas PATH_SUFFIXES openblas-openmp REQUIRED)
find_path(GEMMET_OPENBLAS_INCLUDE_DIR openblas_config.h
  PATH_SUFFIXES openblas-openmp openblas-pthread openblas-serial openblas REQUIRED)
add_library(gemmet_openblas UNKNOWN IMPORTED GLOBAL)
set_target_properties(gemmet_openblas PROPERTIES
  IMPORTED_LOCATION ${GEMMET_OPENBLAS_LIBRARY}
  INTERFACE_INCLUDE_DIRECTORIES ${GEMMET_OPENBLAS_INCLUDE_DIR})
