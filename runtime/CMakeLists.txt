# Devices, tensors, streams, launches and the cache. GPU drivers and the compiler are opened at run time.
find_package(nlohmann_json 3.11 REQUIRED)
find_path(INLAY_XXHASH_INCLUDE xxhash.h REQUIRED)
find_path(INLAY_LEVEL_ZERO_INCLUDE level_zero/ze_api.h REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(inlay_runtime OBJECT ${sources})
target_include_directories(inlay_runtime
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  PRIVATE . ${PROJECT_SOURCE_DIR}/compiler/include ${INLAY_XXHASH_INCLUDE} ${INLAY_LEVEL_ZERO_INCLUDE})
target_link_libraries(inlay_runtime PUBLIC inlay_dsl PRIVATE nlohmann_json::nlohmann_json)
