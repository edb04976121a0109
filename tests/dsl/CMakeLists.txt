inlay_add_test(dsl_test SOURCES errors_test.cpp ir_test.cpp types_test.cpp)
# These tests trace expressions for their errors and their IR, and drop the results.
target_compile_options(dsl_test PRIVATE -Wno-unused-comparison -Wno-unused-value)

# What must not compile says what to write instead.
function(inlay_must_not_compile mistake message)
  string(TOLOWER dsl_${mistake} name)
  add_test(NAME ${name} COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -fsyntax-only -D${mistake}
    -I${PROJECT_SOURCE_DIR}/dsl/include -I${PROJECT_SOURCE_DIR}/runtime/include
    ${CMAKE_CURRENT_SOURCE_DIR}/must_not_compile.cpp)
  set_tests_properties(${name} PROPERTIES PASS_REGULAR_EXPRESSION "error.*${message}")
endfunction()
inlay_must_not_compile(BRANCH_ON_TILE "when\\(\\), or select with where\\(\\)")
inlay_must_not_compile(POINTER_PARAMETER "cannot be a pointer: pass a Tensor to a View")
inlay_must_not_compile(TENSOR_PARAMETER "takes a Tensor through a parameter of type View")
inlay_must_not_compile(CONSTANT_WITHOUT_EQUALITY "must be .*==")
inlay_must_not_compile(RETURNED_TILE "returns nothing: store its results through a View")
target_sources(dsl_test PRIVATE must_not_compile.cpp)
