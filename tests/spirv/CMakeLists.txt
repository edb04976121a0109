# These need LLVM or Intel's compiler, so they stay out of bin/, which is packed for machines that have neither.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(legalize_test legalize_test.cpp)
target_link_libraries(legalize_test PRIVATE inlay_compiler_objects GTest::gmock GTest::gtest_main)
inlay_add_test_run(legalize_test PROGRAM legalize_test)
