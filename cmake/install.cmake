# `cmake --install`: a prefix that can be moved, in which `find_package(inlay)` gives inlay::inlay.
include(CMakePackageConfigHelpers)

install(TARGETS inlay EXPORT inlay LIBRARY DESTINATION lib INCLUDES DESTINATION include)
install(TARGETS inlay_compiler LIBRARY DESTINATION lib)
install(TARGETS inlay_command EXPORT inlay RUNTIME DESTINATION bin)
install(DIRECTORY dsl/include/ runtime/include/ kernels/include/ DESTINATION include)

install(EXPORT inlay NAMESPACE inlay:: FILE inlayTargets.cmake DESTINATION lib/cmake/inlay)
write_basic_package_version_file(inlayConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/inlayBundle.cmake cmake/inlayConfig.cmake ${PROJECT_BINARY_DIR}/inlayConfigVersion.cmake
  DESTINATION lib/cmake/inlay)
