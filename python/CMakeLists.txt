# The Python package. A wheel has it around an installed prefix; python/ of the build tree has it as links.
add_library(inlay_capsule MODULE capsule.cpp)
target_include_directories(inlay_capsule PRIVATE ${INLAY_DLPACK_INCLUDE})
if(SKBUILD)
  install(TARGETS inlay_capsule LIBRARY DESTINATION lib)
  install(FILES ${INLAY_DLPACK_INCLUDE}/dlpack/dlpack.h DESTINATION include/dlpack)
endif()

file(GLOB modules CONFIGURE_DEPENDS inlay/*)
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/inlay)
foreach(path ${modules} ${PROJECT_BINARY_DIR}/bin ${PROJECT_BINARY_DIR}/lib)
  cmake_path(GET path FILENAME name)
  file(CREATE_LINK ${path} ${CMAKE_CURRENT_BINARY_DIR}/inlay/${name} SYMBOLIC)
endforeach()
