add_executable(test_host ../programs/host.cpp)
target_link_libraries(test_host PRIVATE gemmet::gemmet Threads::Threads ${CMAKE_DL_LIBS})

# In a folder of their own, which is on no library path.
foreach(soname libopenblas.so.0 libscipy_openblas.so libdnnl.so.2 libdnnl.so.3)
  add_library(test_other_${soname} MODULE ../programs/other_library.cpp)
  set_target_properties(test_other_${soname} PROPERTIES PREFIX "" SUFFIX "" OUTPUT_NAME ${soname}
    LIBRARY_OUTPUT_DIRECTORY $<1:${PROJECT_BINARY_DIR}/other>)
  target_link_options(test_other_${soname} PRIVATE LINKER:-soname,${soname})
  add_dependencies(test_host test_other_${soname})
endforeach()

gemmet_sources(tests *.cpp)
target_sources(gemmet_tests PRIVATE ${tests})
add_dependencies(gemmet_tests test_host)

# The blocks depend on the thread count, and a small machine would see only halves.
foreach(threads 7 32)
  add_test(NAME Blocks.${threads}_threads COMMAND gemmet_tests
    --gtest_filter=Blocks.*:GemmKernels.*:AttentionTiles.*:RowGemm.*)
  set_property(TEST Blocks.${threads}_threads PROPERTY ENVIRONMENT
    OMP_NUM_THREADS=${threads} OMP_WAIT_POLICY=passive)
endforeach()
