inlay_add_test(kernels_test SOURCES
  attention_decode_test.cpp attention_problem.cpp attention_reference.cpp attention_test.cpp
  encoder_test.cpp linear_test.cpp packing_test.cpp
  normalization_reference.cpp normalization_test.cpp
  optimizer_reference.cpp optimizer_state_test.cpp optimizer_test.cpp)
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/models ${PROJECT_BINARY_DIR}/test-models SYMBOLIC)

set_source_files_properties(attention_reference.cpp optimizer_reference.cpp
  PROPERTIES COMPILE_OPTIONS -O1 SKIP_PRECOMPILE_HEADERS ON)
inlay_add_test_run(kernels_test_large PROGRAM kernels_test FILTER "*AtFullSize/cpu" ENVIRONMENT INLAY_TEST_FULL_SIZE=1 SLOW)
