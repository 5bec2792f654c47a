# Without ONNX's data, or a Python that reads it, the tests report as skipped.
set(GEMMET_ONNX_DIR /usr/share/libonnx-testdata/data CACHE PATH "ONNX's operator tests")
set(GEMMET_ONNX_PYTHON /usr/bin/python3 CACHE FILEPATH "A Python that has the onnx package")

target_sources(gemmet_tests PRIVATE onnx_test.cpp later_operators.cpp channel_norms.cpp
  conv_transpose.cpp cross_entropy.cpp resize.cpp)

# Converts one set if `python` passes `check`. Further arguments are for convert.py.
function(gemmet_convert_onnx name python check)
  execute_process(COMMAND ${python} -c "${check}" RESULT_VARIABLE status OUTPUT_QUIET ERROR_QUIET)
  if(NOT status EQUAL 0)
    return()
  endif()
  set(folder ${PROJECT_BINARY_DIR}/bin/onnx)
  add_custom_command(OUTPUT ${folder}/${name}.json BYPRODUCTS ${folder}/${name}.bin
    DEPENDS convert.py
    COMMAND ${CMAKE_COMMAND} -E make_directory ${folder}
    COMMAND ${python} ${CMAKE_CURRENT_SOURCE_DIR}/convert.py ${folder} ${ARGN})
  add_custom_target(onnx_${name} ALL DEPENDS ${folder}/${name}.json)
  add_dependencies(gemmet_tests onnx_${name})
endfunction()

if(EXISTS ${GEMMET_ONNX_DIR}/node)
  gemmet_convert_onnx(cases ${GEMMET_ONNX_PYTHON} "import onnx" ${GEMMET_ONNX_DIR})
endif()
# Later wheels have only generators of the data.
if(Python_EXECUTABLE)
  gemmet_convert_onnx(later ${Python_EXECUTABLE}
    "import importlib.metadata as installed\nassert installed.version('onnx') == '1.20.1'")
endif()
