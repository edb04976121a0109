# Programs that check their own results, so each is also a test.
foreach(example demo first_program train ${INLAY_LESSONS})
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE inlay::inlay)
  if(INLAY_TESTS)
    add_test(NAME ${example} COMMAND ${example})
    set_tests_properties(${example} PROPERTIES ENVIRONMENT "${INLAY_TEST_CACHE}")
  endif()
endforeach()

# Lessons with a fault each. The tests of the tools find those.
foreach(mistake lost_update odd_stride overrun)
  add_executable(${mistake} mistakes/${mistake}.cpp)
  target_include_directories(${mistake} PRIVATE .)
  target_link_libraries(${mistake} PRIVATE inlay::inlay)
endforeach()

# Needs a model and token ids. The tests of the encoder run it.
add_executable(embed embed.cpp)
target_link_libraries(embed PRIVATE inlay::inlay)
