# `cmake --install`: a prefix that can be moved, in which `find_package(inlay)` and pkg-config find the library.
#
#   runtime       libinlay.so, which is all that a program with a bundle needs
#   compiler      libinlay_compiler.so
#   development   the headers, the command, and the files for CMake and pkg-config
include(CMakePackageConfigHelpers)

# CMake would pad their search paths in the build tree with empty entries, which stand for the working directory.
set_target_properties(inlay inlay_compiler inlay_command PROPERTIES BUILD_WITH_INSTALL_RPATH ON)

install(TARGETS inlay EXPORT inlay LIBRARY DESTINATION lib COMPONENT runtime INCLUDES DESTINATION include)
install(FILES LICENSE NOTICE DESTINATION share/doc/inlay COMPONENT runtime)
foreach(package libllvm22 spirv-tools libzstd-dev nlohmann-json3-dev libxxhash-dev libdlpack-dev libze-dev libcli11-dev)
  install(FILES /usr/share/doc/${package}/copyright OPTIONAL
    DESTINATION share/doc/inlay/licences RENAME ${package} COMPONENT runtime)
endforeach()

install(TARGETS inlay_compiler LIBRARY DESTINATION lib COMPONENT compiler)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME development)
install(TARGETS inlay_command EXPORT inlay RUNTIME DESTINATION bin)
install(DIRECTORY dsl/include/ runtime/include/ kernels/include/ bindings/include/ DESTINATION include)

# The build tree gets its include/ as links, so that `inlay flags` works there too.
file(REMOVE_RECURSE ${PROJECT_BINARY_DIR}/include)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/include/inlay)
foreach(part dsl runtime kernels bindings)
  file(GLOB headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${part}/include/inlay/*)
  foreach(header ${headers})
    cmake_path(GET header FILENAME name)
    file(CREATE_LINK ${header} ${PROJECT_BINARY_DIR}/include/inlay/${name} SYMBOLIC)
  endforeach()
endforeach()

install(EXPORT inlay NAMESPACE inlay:: FILE inlayTargets.cmake DESTINATION lib/cmake/inlay)
write_basic_package_version_file(inlayConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/inlayBundle.cmake cmake/inlayConfig.cmake ${PROJECT_BINARY_DIR}/inlayConfigVersion.cmake
  DESTINATION lib/cmake/inlay)
configure_file(cmake/inlay.pc.in inlay.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/inlay.pc DESTINATION lib/pkgconfig)
