# The prewritten ops, which see only the public headers.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(inlay_kernels OBJECT ${sources})
target_include_directories(inlay_kernels
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  PRIVATE . ${INLAY_XXHASH_INCLUDE})
target_link_libraries(inlay_kernels PUBLIC inlay_runtime inlay_dsl)
find_package(nlohmann_json REQUIRED)
target_link_libraries(inlay_kernels PRIVATE nlohmann_json::nlohmann_json)
