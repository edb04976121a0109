# The library that run.py loads. Some of its kernels are those of examples, which are compiled into it.
file(GLOB sources CONFIGURE_DEPENDS families/*.cpp user_kernels/*.cpp ${PROJECT_SOURCE_DIR}/examples/gallery/*.cpp)
add_library(inlay_bench MODULE shim.cpp ${sources})
target_include_directories(inlay_bench PRIVATE .)
foreach(example first_program 02_softmax 04_dropout 07_cross_entropy 08_rope)
  set(source ${PROJECT_SOURCE_DIR}/examples/${example}.cpp)
  target_sources(inlay_bench PRIVATE ${source})
  set_source_files_properties(${source} PROPERTIES COMPILE_DEFINITIONS main=main_of_${example})
endforeach()
target_link_libraries(inlay_bench PRIVATE inlay::inlay ${CMAKE_DL_LIBS})
inlay_precompile(inlay_bench ${PROJECT_SOURCE_DIR}/cmake/standard.h <random> <inlay/inlay.h> <inlay/ops.h>)

find_program(INLAY_PYTHON python3)
if(INLAY_TESTS AND INLAY_PYTHON)
  # Fails on a wrong result, never on a time.
  add_test(NAME bench COMMAND ${INLAY_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/run.py --device cpu
    --library $<TARGET_FILE:inlay_bench>)
  set_tests_properties(bench PROPERTIES ENVIRONMENT "${INLAY_TEST_CACHE}")

  # This section needs PyTorch, which scripts/test.sh puts in pytorch/ of the build tree.
  find_program(torch_python python3 HINTS ${PROJECT_BINARY_DIR}/pytorch/bin NO_CACHE)
  add_test(NAME user_kernels COMMAND ${torch_python} -B ${CMAKE_CURRENT_SOURCE_DIR}/run.py user_kernels --device cpu
    --library $<TARGET_FILE:inlay_bench>)
  set_tests_properties(user_kernels PROPERTIES
    ENVIRONMENT "${INLAY_TEST_CACHE}" SKIP_REGULAR_EXPRESSION "no case can run here")
endif()
