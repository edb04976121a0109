# The language: checks what a kernel does and prints it as tile IR. Needs only the standard library.
add_library(inlay_dsl OBJECT dtype.cpp shape.cpp)
target_include_directories(inlay_dsl PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
