# The library that run.py loads. Its attention kernel is the example's own, so the example is compiled into it.
set(example ${PROJECT_SOURCE_DIR}/examples/first_program.cpp)
add_library(inlay_bench MODULE launch.cpp matmul.cpp shim.cpp ${example})
set_source_files_properties(${example} PROPERTIES COMPILE_DEFINITIONS main=first_program_main)
target_link_libraries(inlay_bench PRIVATE inlay::inlay ${CMAKE_DL_LIBS})
