# The library that run.py loads. Its attention kernel is the example's own, so the example is compiled into it.
set(example ${PROJECT_SOURCE_DIR}/examples/first_program.cpp)
file(GLOB families CONFIGURE_DEPENDS families/*.cpp)
add_library(inlay_bench MODULE shim.cpp ${families} ${example})
target_include_directories(inlay_bench PRIVATE .)
set_source_files_properties(${example} PROPERTIES COMPILE_DEFINITIONS main=first_program_main)
target_link_libraries(inlay_bench PRIVATE inlay::inlay ${CMAKE_DL_LIBS})

find_program(INLAY_PYTHON python3)
if(INLAY_TESTS AND INLAY_PYTHON)
  # Fails on a wrong result, never on a time.
  add_test(NAME bench COMMAND ${INLAY_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/run.py --device cpu
    --library $<TARGET_FILE:inlay_bench>)
  set_tests_properties(bench PROPERTIES ENVIRONMENT "${INLAY_TEST_CACHE}")
endif()
