gemmet_sources(sources *.cpp)
# The library is linked in, so that it cannot be mixed up with another copy in the process.
nanobind_add_module(gemmet_python NOMINSIZE ${sources})
set_target_properties(gemmet_python PROPERTIES
  OUTPUT_NAME _native
  LIBRARY_OUTPUT_DIRECTORY $<1:${PROJECT_BINARY_DIR}/python/gemmet>
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_compile_definitions(gemmet_python PRIVATE GEMMET_VERSION="${PROJECT_VERSION}")
target_compile_options(gemmet_python PRIVATE -O2)
target_link_libraries(gemmet_python PRIVATE gemmet_objects)
target_link_options(gemmet_python PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
gemmet_precompile(gemmet_python nanobind/nanobind.h)

# gemmet's warnings are not for nanobind's own code.
set_target_properties(nanobind-static PROPERTIES SYSTEM ON)
target_compile_options(nanobind-static PRIVATE -w)
