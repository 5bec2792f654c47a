find_package(Python3 3.9 REQUIRED COMPONENTS Interpreter)
set(GEMMET_NETLIB_DIR /usr/lib/${CMAKE_LIBRARY_ARCHITECTURE}/blas
  CACHE PATH "The folder of netlib's BLAS test programs and their inputs")

add_library(test_netlib_shim MODULE shim.cpp)
target_compile_options(test_netlib_shim PRIVATE -O1)
target_link_libraries(test_netlib_shim PRIVATE gemmet::gemmet)

foreach(device cpu cuda rocm)
  foreach(level 1 2 3)
    foreach(type s d c z)
      set(name netlib.${type}${level}/${device})
      add_test(NAME ${name} COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/run.py
        ${PROJECT_BINARY_DIR} ${GEMMET_NETLIB_DIR} ${device} ${level} ${type})
      set_tests_properties(${name} PROPERTIES LABELS netlib SKIP_RETURN_CODE 77)
    endforeach()
  endforeach()
endforeach()
