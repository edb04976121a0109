# The language: checks what a kernel does and prints it as tile IR. Needs only the standard library.
add_library(inlay_dsl OBJECT
  arithmetic.cpp control.cpp convert.cpp cuda_function.cpp debug.cpp dtype.cpp functions.cpp pointers.cpp random.cpp
  recorder.cpp reductions.cpp region.cpp retrace_check.cpp shape.cpp shapes.cpp sorting.cpp text.cpp trace.cpp values.cpp view.cpp)
target_include_directories(inlay_dsl PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
