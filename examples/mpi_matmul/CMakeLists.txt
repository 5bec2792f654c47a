set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET COMPONENTS CXX)
if(NOT MPI_FOUND)
  add_test(NAME example.mpi_matmul COMMAND sh -c "echo 'Needs MPI.'; exit 77")
  set_tests_properties(example.mpi_matmul PROPERTIES SKIP_RETURN_CODE 77)
  return()
endif()

add_executable(example_mpi_matmul main.cpp)
target_link_libraries(example_mpi_matmul PRIVATE gemmet::gemmet MPI::MPI_CXX)

# Three ranks get shards of two sizes.
foreach(ranks 2 3)
  add_test(NAME example.mpi_matmul_${ranks} COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG}
    ${ranks} ${MPIEXEC_PREFLAGS} $<TARGET_FILE:example_mpi_matmul> ${ranks}_ranks.gemmet)
  set_tests_properties(example.mpi_matmul_${ranks} PROPERTIES TIMEOUT 120)
  # Open MPI otherwise refuses a container's root user, and more ranks than cores.
  set_property(TEST example.mpi_matmul_${ranks} PROPERTY ENVIRONMENT
    OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
    PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe)
endforeach()
set_tests_properties(example.mpi_matmul_2 PROPERTIES
  FAIL_REGULAR_EXPRESSION "rank 1 [^\n]*(rule|measured)")
