# Programs that check their own results, so each is also a test.
set(lessons
  01_vector_add 02_softmax 03_matmul 04_dropout 05_layer_norm 06_attention 07_cross_entropy 08_rope 09_int4_matmul
  10_grouped_matmul)
foreach(example demo first_program ${lessons})
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE inlay::inlay)
  if(INLAY_TESTS)
    add_test(NAME ${example} COMMAND ${example})
    set_tests_properties(${example} PROPERTIES ENVIRONMENT "${INLAY_TEST_CACHE}")
  endif()
endforeach()
