# Finds the interpreter for the package and its tests: pip's own, or else the one that
# scripts/python-env.sh made in the build folder, or else the first on the path.
if(GEMMET_PYTHON OR GEMMET_TESTS)
  if(NOT Python_EXECUTABLE AND EXISTS ${PROJECT_BINARY_DIR}/venv/bin/python)
    set(Python_EXECUTABLE ${PROJECT_BINARY_DIR}/venv/bin/python)
  endif()
  set(Python_FIND_UNVERSIONED_NAMES FIRST)
  find_package(Python 3.10 QUIET COMPONENTS Interpreter OPTIONAL_COMPONENTS Development.Module)
endif()
if(GEMMET_TESTS)
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import numpy, pytest"
    RESULT_VARIABLE gemmet_lacks_pytest OUTPUT_QUIET ERROR_QUIET)
endif()

# Adds a test that runs pytest on a path, or reports as skipped if there is no pytest.
function(gemmet_add_pytest name path)
  cmake_parse_arguments(PARSE_ARGV 2 test "" "LABEL;NEEDS" "ENVIRONMENT")
  if(gemmet_lacks_pytest OR NOT TARGET ${test_NEEDS})
    add_test(NAME ${name} COMMAND sh -c "echo 'Needs NumPy, pytest and ${test_NEEDS}.'; exit 77")
  else()
    add_test(NAME ${name} COMMAND ${Python_EXECUTABLE} -m pytest -q -rs ${path})
  endif()
  # pytest has no status of its own for having skipped every test.
  set_tests_properties(${name} PROPERTIES LABELS "${test_LABEL}" ENVIRONMENT "${test_ENVIRONMENT}"
    SKIP_RETURN_CODE 77 SKIP_REGULAR_EXPRESSION "\n[0-9]+ skipped in")
endfunction()
