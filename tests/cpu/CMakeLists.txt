inlay_add_test(cpu_test SOURCES back_end_test.cpp)
target_include_directories(cpu_test PRIVATE ${PROJECT_SOURCE_DIR}/compiler/include)
