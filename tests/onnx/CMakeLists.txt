# Without ONNX's data, or a Python that reads it, the tests report as skipped.
set(GEMMET_ONNX_DIR /usr/share/libonnx-testdata/data CACHE PATH "ONNX's operator tests")
set(GEMMET_ONNX_PYTHON /usr/bin/python3 CACHE FILEPATH "A Python that has the onnx package")

target_sources(gemmet_tests PRIVATE onnx_test.cpp)
execute_process(COMMAND ${GEMMET_ONNX_PYTHON} -c "import onnx"
  RESULT_VARIABLE import_status OUTPUT_QUIET ERROR_QUIET)
if(import_status EQUAL 0 AND EXISTS ${GEMMET_ONNX_DIR}/node)
  set(folder ${PROJECT_BINARY_DIR}/bin/onnx)
  add_custom_command(OUTPUT ${folder}/cases.json BYPRODUCTS ${folder}/cases.bin DEPENDS convert.py
    COMMAND ${CMAKE_COMMAND} -E make_directory ${folder}
    COMMAND ${GEMMET_ONNX_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/convert.py ${GEMMET_ONNX_DIR} ${folder})
  add_custom_target(onnx_cases ALL DEPENDS ${folder}/cases.json)
  add_dependencies(gemmet_tests onnx_cases)
endif()
