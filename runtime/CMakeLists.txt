# Devices, tensors, streams, launches and the cache. GPU drivers and the compiler are opened at run time.
find_package(nlohmann_json 3.11 REQUIRED)
find_path(INLAY_XXHASH_INCLUDE xxhash.h REQUIRED)
find_path(INLAY_LEVEL_ZERO_INCLUDE level_zero/ze_api.h REQUIRED)

add_library(inlay_runtime OBJECT
  call.cpp compiler.cpp device.cpp element.cpp fields.cpp footprint.cpp jobs.cpp journal.cpp kernel.cpp memory_pool.cpp
  parameter_names.cpp rehearsal.cpp replay.cpp safetensors.cpp specializations.cpp storage.cpp stream.cpp
  strided_copy.cpp system.cpp target.cpp tensor.cpp transfer.cpp view_kind.cpp
  cache/bundle_file.cpp cache/bundles.cpp cache/bundling.cpp cache/disk_cache.cpp cache/modules.cpp
  inspection/collecting.cpp inspection/explain.cpp inspection/stages.cpp
  tuning/timing.cpp tuning/tuner.cpp tuning/warming.cpp
  cpu/checked_driver.cpp cpu/checker.cpp cpu/cpu_driver.cpp cpu/processor.cpp cpu/thread_pool.cpp
  cuda/api.cpp cuda/architectures.cpp cuda/cuda_driver.cpp cuda/module.cpp cuda/nvrtc.cpp cuda/queue.cpp
  cuda/toolkit.cpp
  level_zero/api.cpp level_zero/driver.cpp level_zero/events.cpp level_zero/hardware.cpp level_zero/module.cpp
  level_zero/queue.cpp)
target_include_directories(inlay_runtime
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  PRIVATE . ${PROJECT_SOURCE_DIR}/compiler/include ${INLAY_XXHASH_INCLUDE} ${INLAY_LEVEL_ZERO_INCLUDE})
target_link_libraries(inlay_runtime PUBLIC inlay_dsl PRIVATE nlohmann_json::nlohmann_json)
