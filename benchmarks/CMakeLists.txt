add_executable(bench_candidates candidates.cpp)
target_link_libraries(bench_candidates PRIVATE gemmet_tools)
add_executable(bench_store store.cpp)
target_link_libraries(bench_store PRIVATE gemmet_tools)

if(GEMMET_HAS_CUDA)
  add_executable(bench_host_time host_time.cpp)
  target_link_libraries(bench_host_time PRIVATE gemmet_tools)

  add_library(bench_torch_bridge MODULE torch_bridge.cpp)
  target_link_libraries(bench_torch_bridge PRIVATE gemmet::gemmet)
endif()
