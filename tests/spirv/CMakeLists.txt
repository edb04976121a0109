# These need LLVM or Intel's compiler, so they stay out of bin/, which is packed for machines that have neither.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(legalize_test legalize_test.cpp)
target_link_libraries(legalize_test PRIVATE inlay_compiler_objects GTest::gmock GTest::gtest_main)
inlay_add_test_run(legalize_test PROGRAM legalize_test)

find_file(INLAY_IGA_LIBRARY libiga64.so.1 PATHS /usr/lib/${CMAKE_LIBRARY_ARCHITECTURE} /usr/lib64 /usr/local/lib)
if(INLAY_IGA_LIBRARY)
  add_executable(intel_compiler_test intel_compiler_test.cpp ${PROJECT_SOURCE_DIR}/bench/families/matmul.cpp)
  target_include_directories(intel_compiler_test PRIVATE ${PROJECT_SOURCE_DIR}/bench)
  target_compile_definitions(intel_compiler_test PRIVATE INLAY_IGA_LIBRARY="${INLAY_IGA_LIBRARY}")
  target_link_libraries(intel_compiler_test PRIVATE inlay_test_support GTest::gtest_main)
  inlay_add_test_run(intel_compiler_test PROGRAM intel_compiler_test FILTER "*-RestOf*")
  inlay_add_test_run(intel_compiler_test_rest PROGRAM intel_compiler_test FILTER "RestOf*" SLOW)
else()
  message(WARNING "Intel's GPU compiler (Debian's intel-opencl-icd) is missing, so intel_compiler_test is left out")
endif()
