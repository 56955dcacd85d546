# What `cmake --install` leaves: the library, its header and the command, for find_package and
# pkg-config. The folder may be moved afterwards.
include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/kernfuse)

install(TARGETS kernfuse EXPORT kernfuse)
install(TARGETS kernfuse_cli)
install(EXPORT kernfuse NAMESPACE kernfuse:: FILE kernfuse-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(kernfuse-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/kernfuse-config-version.cmake DESTINATION ${package_folder})

file(RELATIVE_PATH to_headers ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
file(WRITE ${PROJECT_BINARY_DIR}/kernfuse.pc "libdir=\${pcfiledir}/..
includedir=\${libdir}/${to_headers}

Name: kernfuse
Description: A tensor-kernel compiler
Version: ${PROJECT_VERSION}
Cflags: -I\${includedir}
Libs: -L\${libdir} -lkernfuse
")
install(FILES ${PROJECT_BINARY_DIR}/kernfuse.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
