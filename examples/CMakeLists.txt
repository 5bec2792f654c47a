# Each checks its own result, and uses only the public API.
set(examples first_product fused_layer layers borrowed_stream plans_in_a_graph tuning cholesky
  experts from_vendor_calls amd_vendor_layer)
if(GEMMET_HAS_CUDA)
  list(APPEND examples vendor_layer)
endif()
if(GEMMET_HAS_CUDNN)
  list(APPEND examples cudnn_vendor_layer)
endif()

foreach(name IN LISTS examples)
  add_executable(example_${name} ${name}.cpp)
  target_link_libraries(example_${name} PRIVATE gemmet::gemmet)
  add_test(NAME example.${name} COMMAND example_${name})
  set_tests_properties(example.${name} PROPERTIES SKIP_RETURN_CODE 77)
endforeach()
if(GEMMET_HAS_CUDA)
  target_link_libraries(example_borrowed_stream PRIVATE CUDA::cudart_static)
endif()

add_subdirectory(common)
add_subdirectory(llama)
add_subdirectory(mpi_matmul)
add_subdirectory(resnet50)
