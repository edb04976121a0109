inlay_add_test(tools_test SOURCES command_test.cpp)
add_dependencies(tools_test inlay_command sample_program)

add_test(NAME installed_package
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/installed_package.sh ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
