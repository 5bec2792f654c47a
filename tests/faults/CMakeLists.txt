gemmet_add_test_program(gemmet_fault_tests
  graph_memory_test.cpp programs.cpp shortage_test.cpp vendor_calls.cpp vendor_failure_test.cpp
  ../support/heap_count.cpp)

set(runtime_calls)
if(GEMMET_HAS_CUDA)
  set(runtime_calls DeviceGetAttribute EventCreateWithFlags EventDestroy EventElapsedTime EventQuery
    EventRecord EventSynchronize Free FreeHost FuncGetAttributes FuncSetAttribute GetDevice
    GetDeviceCount GraphDestroy GraphExecDestroy GraphInstantiate GraphLaunch LaunchKernelExC Malloc
    MallocHost MemGetInfo MemcpyAsync MemsetAsync OccupancyMaxActiveBlocksPerMultiprocessorWithFlags
    SetDevice StreamBeginCapture StreamCreateWithPriority StreamDestroy StreamIsCapturing
    StreamSynchronize StreamWaitEvent ThreadExchangeStreamCaptureMode)
  list(TRANSFORM runtime_calls REPLACE ".+" "GEMMET_WRAP(cuda\\0)\n" OUTPUT_VARIABLE lines)
  string(JOIN "" lines ${lines})
  file(CONFIGURE OUTPUT wrapped_runtime_calls.inc CONTENT "${lines}")
  list(APPEND runtime_calls StreamEndCapture)
endif()
list(TRANSFORM runtime_calls PREPEND LINKER:--wrap=cuda)
target_link_options(gemmet_fault_tests PRIVATE LINKER:--wrap=dlsym ${runtime_calls})
target_include_directories(gemmet_fault_tests PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

gtest_discover_tests(gemmet_fault_tests NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST
  PROPERTIES LABELS faults)

if(GEMMET_HAS_CUDA)
  gemmet_add_test_program(gemmet_two_gpu_tests pretend_runtime.cpp two_gpus_test.cpp)
  set(pretended DeviceGetAttribute EventCreateWithFlags EventDestroy EventRecord EventSynchronize
    Free FuncGetAttributes GetDevice GetDeviceCount GetDeviceProperties GetDeviceProperties_v2
    GetDriverEntryPoint GetDriverEntryPointByVersion Malloc SetDevice StreamCreateWithPriority
    StreamDestroy StreamIsCapturing StreamSynchronize ThreadExchangeStreamCaptureMode)
  list(TRANSFORM pretended PREPEND LINKER:--wrap=cuda)
  target_link_options(gemmet_two_gpu_tests PRIVATE ${pretended})
  gtest_discover_tests(gemmet_two_gpu_tests NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST
    PROPERTIES LABELS faults)
endif()
