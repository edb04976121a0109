# Programs that check their own results, so each is also a test.
foreach(example demo first_program train ${INLAY_LESSONS})
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE inlay::inlay)
  if(INLAY_TESTS)
    add_test(NAME ${example} COMMAND ${example})
    set_tests_properties(${example} PROPERTIES ENVIRONMENT "${INLAY_TEST_CACHE}")
  endif()
endforeach()

# Needs a model and token ids. The tests of the encoder run it.
add_executable(embed embed.cpp)
target_link_libraries(embed PRIVATE inlay::inlay)
