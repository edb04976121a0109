inlay_add_test(dsl_test SOURCES errors_test.cpp ir_test.cpp types_test.cpp)
# These tests trace expressions for their errors and their IR, and drop the results.
target_compile_options(dsl_test PRIVATE -Wno-unused-comparison -Wno-unused-value)

# What must not compile says what to write instead.
add_test(NAME dsl_branch_on_tile
  COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -fsyntax-only -DBRANCH_ON_TILE -I${PROJECT_SOURCE_DIR}/dsl/include
          ${CMAKE_CURRENT_SOURCE_DIR}/branch_on_tile.cpp)
set_tests_properties(dsl_branch_on_tile PROPERTIES PASS_REGULAR_EXPRESSION "error.*when\\(\\), or select with where\\(\\)")
target_sources(dsl_test PRIVATE branch_on_tile.cpp)
