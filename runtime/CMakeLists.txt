# Devices, tensors, streams, launches and the cache. GPU drivers and the compiler are opened at run time.
find_package(nlohmann_json 3.11 REQUIRED)
find_path(INLAY_XXHASH_INCLUDE xxhash.h REQUIRED)
find_path(INLAY_LEVEL_ZERO_INCLUDE level_zero/ze_api.h REQUIRED)

add_library(inlay_runtime OBJECT
  call.cpp compiler.cpp device.cpp disk_cache.cpp element.cpp fields.cpp inspect.cpp journal.cpp kernel.cpp
  memory_pool.cpp modules.cpp safetensors.cpp storage.cpp stream.cpp strided_copy.cpp system.cpp target.cpp tensor.cpp
  transfer.cpp
  cpu/cpu_driver.cpp cpu/processor.cpp cpu/thread_pool.cpp
  cuda/api.cpp cuda/architectures.cpp cuda/cuda_driver.cpp cuda/module.cpp cuda/queue.cpp cuda/toolkit.cpp
  level_zero/api.cpp level_zero/driver.cpp level_zero/events.cpp level_zero/hardware.cpp level_zero/module.cpp
  level_zero/queue.cpp)
target_include_directories(inlay_runtime
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  PRIVATE . ${PROJECT_SOURCE_DIR}/compiler/include ${INLAY_XXHASH_INCLUDE} ${INLAY_LEVEL_ZERO_INCLUDE})
target_link_libraries(inlay_runtime PUBLIC inlay_dsl PRIVATE nlohmann_json::nlohmann_json)
