# A stand-in for the CUDA driver that interprets PTX. It has a folder to itself, so only LD_LIBRARY_PATH selects it.
add_library(inlay_simulator SHARED
  accesses.cpp control.cpp copy_engine.cpp decoder.cpp driver.cpp driver_kernels.cpp driver_memory.cpp floats.cpp
  integers.cpp parser.cpp scheduler.cpp shared_memory.cpp tensor_cores.cpp types.cpp)
set_target_properties(inlay_simulator PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/simulator CXX_VISIBILITY_PRESET hidden)
target_compile_options(inlay_simulator PRIVATE -O2 -ffp-contract=off)
