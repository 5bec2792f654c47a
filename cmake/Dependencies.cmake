find_package(Threads REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(fmt 9 REQUIRED)

# OpenBLAS is linked statically, and the version scripts hide its symbols. So no other BLAS in the
# process can take gemmet's calls or share its state. The OpenMP build starts no threads of its own.
find_library(GEMMET_OPENBLAS_ARCHIVE libopenblas.a PATH_SUFFIXES openblas-openmp REQUIRED)
find_path(GEMMET_OPENBLAS_INCLUDE_DIR openblas_config.h
  PATH_SUFFIXES openblas-openmp openblas-pthread openblas-serial openblas REQUIRED)
add_library(gemmet_openblas STATIC IMPORTED GLOBAL)
set_target_properties(gemmet_openblas PROPERTIES
  IMPORTED_LOCATION ${GEMMET_OPENBLAS_ARCHIVE}
  INTERFACE_INCLUDE_DIRECTORIES ${GEMMET_OPENBLAS_INCLUDE_DIR})
