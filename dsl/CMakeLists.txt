# The language: checks what a kernel does and prints it as tile IR. Needs only the standard library.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(inlay_dsl OBJECT ${sources})
target_include_directories(inlay_dsl PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
