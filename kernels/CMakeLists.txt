# The prewritten ops, which see only the public headers.
add_library(inlay_kernels OBJECT
  arguments.cpp
  attention/backward.cpp attention/call.cpp attention/decode.cpp attention/forward.cpp attention/jobs.cpp
  attention/merge.cpp attention/scores.cpp attention/survey.cpp
  encoder/checkpoint.cpp encoder/encoder.cpp encoder/families.cpp encoder/layers.cpp encoder/model.cpp
  encoder/relative.cpp encoder/settings.cpp encoder/tokens.cpp
  kv_cache/kv_cache.cpp kv_cache/on_cpu.cpp kv_cache/streamed.cpp
  linear/linear.cpp linear/tiling.cpp
  normalization/backward.cpp normalization/forward.cpp normalization/problem.cpp normalization/tiling.cpp
  optimizer/norms.cpp optimizer/optimizer.cpp optimizer/overlap.cpp optimizer/passes.cpp optimizer/rules.cpp
  optimizer/saved_state.cpp optimizer/step.cpp optimizer/table.cpp
  packing/packing.cpp packing/pool.cpp packing/rows.cpp
  sharding/agreement.cpp sharding/communicator.cpp sharding/sharded_attention.cpp)
target_include_directories(inlay_kernels
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  PRIVATE .)
target_link_libraries(inlay_kernels PUBLIC inlay_runtime inlay_dsl)
find_package(nlohmann_json REQUIRED)
target_link_libraries(inlay_kernels PRIVATE nlohmann_json::nlohmann_json)
