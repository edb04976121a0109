# Tests of the project as a whole: its packages, its folders and its manual.
set(folders ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
add_test(NAME installed_package COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/installed_package.sh ${folders})
add_test(NAME optional_dependencies COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/optional_dependencies.sh ${PROJECT_SOURCE_DIR}
  -DCMAKE_C_COMPILER=${CMAKE_C_COMPILER} -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER})
foreach(way archive debian fetch_content pip)
  add_test(NAME package_${way} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/packages.sh ${way} ${folders})
  set_tests_properties(package_${way} PROPERTIES LABELS slow TIMEOUT 3600)
endforeach()

foreach(name layering manual)
  add_test(NAME ${name} COMMAND ${INLAY_SYSTEM_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/${name}_test.py)
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "CXX=${CMAKE_CXX_COMPILER}")
endforeach()
