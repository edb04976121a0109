# The prewritten ops, which see only the public headers.
add_library(inlay_kernels OBJECT
  arguments.cpp attention.cpp layer_norm.cpp optimizer/adamw.cpp optimizer/multi_tensor.cpp optimizer/optimizer.cpp)
target_include_directories(inlay_kernels
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  PRIVATE .)
target_link_libraries(inlay_kernels PUBLIC inlay_runtime inlay_dsl)
