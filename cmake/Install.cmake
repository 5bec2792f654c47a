# The installed tree names none of its own folders, so it can be moved.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

install(TARGETS gemmet EXPORT gemmet INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/gemmet TYPE INCLUDE)
gemmet_install_openblas(gemmet ${CMAKE_INSTALL_LIBDIR} ${CMAKE_INSTALL_LIBDIR}/gemmet)
if(TARGET gemmet_command)
  install(TARGETS gemmet_command)
  gemmet_install_openblas(gemmet_command ${CMAKE_INSTALL_BINDIR} ${CMAKE_INSTALL_LIBDIR}/gemmet)
endif()

# All dependencies are private, so the exported target is the whole package.
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/gemmet)
install(EXPORT gemmet NAMESPACE gemmet:: FILE gemmet-targets.cmake DESTINATION ${package_dir})
file(CONFIGURE OUTPUT gemmet-config.cmake @ONLY
  CONTENT "include(\"\${CMAKE_CURRENT_LIST_DIR}/gemmet-targets.cmake\")\n")
write_basic_package_version_file(gemmet-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES
  ${PROJECT_BINARY_DIR}/gemmet-config.cmake ${PROJECT_BINARY_DIR}/gemmet-config-version.cmake
  DESTINATION ${package_dir})

file(RELATIVE_PATH pc_to_include
  ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
set(pc_definitions "")
foreach(feature GEMMET_HAS_CUDA GEMMET_HAS_CUDNN)
  if(${feature})
    string(APPEND pc_definitions " -D${feature}")
  endif()
endforeach()
configure_file(cmake/gemmet.pc.in gemmet.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/gemmet.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
