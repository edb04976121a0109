cmake_minimum_required(VERSION 3.25)
project(inlay VERSION 0.1.0 LANGUAGES C CXX)

option(INLAY_WERROR "Treat warnings as errors" OFF)
option(INLAY_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})

include(cmake/settings.cmake)

add_subdirectory(dsl)
add_subdirectory(compiler)
add_subdirectory(runtime)
add_subdirectory(kernels)
include(cmake/library.cmake)
add_subdirectory(tools)
include(cmake/inlayBundle.cmake)
include(cmake/install.cmake)

set(INLAY_LESSONS
  01_vector_add 02_softmax 03_matmul 04_dropout 05_layer_norm 06_attention 07_cross_entropy 08_rope 09_int4_matmul
  10_grouped_matmul 11_tuning)

if(INLAY_TESTS)
  enable_testing()
  set(INLAY_TEST_CACHE "INLAY_CACHE_DIR=${PROJECT_BINARY_DIR}/test-cache")
  add_subdirectory(tests)
endif()
add_subdirectory(examples)
add_subdirectory(bench)
