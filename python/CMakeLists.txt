if(TARGET Python::Module)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
    OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_package(nanobind CONFIG QUIET)
endif()

if(nanobind_FOUND)
  add_subdirectory(native)
elseif(SKBUILD)
  message(FATAL_ERROR "The Python package needs nanobind, and Python's headers (python3-dev).")
else()
  message(STATUS "gemmet: no Python package, for want of nanobind or Python's headers")
endif()

if(SKBUILD)
  install(TARGETS gemmet_python DESTINATION gemmet)
  install(TARGETS gemmet_command DESTINATION gemmet/bin)
  gemmet_install_openblas(gemmet_python gemmet gemmet/lib)
  gemmet_install_openblas(gemmet_command gemmet/bin gemmet/lib)
elseif(nanobind_FOUND)
  # So that this folder of the build, on PYTHONPATH, is the package.
  file(GLOB_RECURSE sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS gemmet/*.py)
  foreach(source IN LISTS sources)
    configure_file(${source} ${source} COPYONLY)
  endforeach()
endif()

if(GEMMET_TESTS)
  file(GLOB tests CONFIGURE_DEPENDS tests/test_*.py)
  foreach(test IN LISTS tests)
    cmake_path(GET test STEM name)
    string(REPLACE test_ python. name ${name})
    gemmet_add_pytest(${name} ${test} LABEL python NEEDS gemmet_python
      ENVIRONMENT PYTHONPATH=${CMAKE_CURRENT_BINARY_DIR})
  endforeach()
  # It reads the card's free memory, and fills the card.
  set_property(TEST python.graphs PROPERTY RUN_SERIAL ON)
  set_property(TEST python.stand_in python.rocm_wheels APPEND PROPERTY ENVIRONMENT
    LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/rocm/7)
endif()
