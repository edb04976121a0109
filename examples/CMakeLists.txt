# Programs that check their own results, so each is also a test.
foreach(example demo first_program train ${INLAY_LESSONS})
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE inlay::inlay)
  if(INLAY_TESTS)
    add_test(NAME ${example} COMMAND ${example})
    set_tests_properties(${example} PROPERTIES ENVIRONMENT "${INLAY_TEST_CACHE}")
    add_test(NAME ${example}_checked COMMAND ${example})
    set_tests_properties(${example}_checked PROPERTIES ENVIRONMENT "${INLAY_TEST_CACHE};INLAY_CHECK=1;INLAY_DEVICE=cpu")
  endif()
endforeach()

# Lessons with a fault each. The tests of the tools find those.
set(mistakes lost_update odd_stride overrun)
foreach(mistake ${mistakes})
  add_executable(${mistake} mistakes/${mistake}.cpp)
  target_include_directories(${mistake} PRIVATE .)
  target_link_libraries(${mistake} PRIVATE inlay::inlay)
endforeach()

set(lessons ${INLAY_LESSONS} ${mistakes})
list(POP_FRONT lessons first_lesson)
inlay_precompile(${first_lesson} lesson.h)
foreach(lesson ${lessons})
  target_precompile_headers(${lesson} REUSE_FROM ${first_lesson})
endforeach()

# Needs a model and token ids. The tests of the encoder run it.
add_executable(embed embed.cpp)
target_link_libraries(embed PRIVATE inlay::inlay)

add_library(swiglu MODULE python/swiglu.cpp)
target_link_libraries(swiglu PRIVATE inlay::inlay)

if(MPI_CXX_FOUND)
  add_executable(sharded sharded.cpp)
  target_link_libraries(sharded PRIVATE inlay::inlay MPI::MPI_CXX)
  if(INLAY_TESTS)
    inlay_add_mpi_run(sharded 2 INLAY_DEVICE=cpu)
  endif()
endif()
