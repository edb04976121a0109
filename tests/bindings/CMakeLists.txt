inlay_add_test(bindings_test SOURCES bindings_test.cpp)
inlay_add_test_run(bindings_test_simulated PROGRAM bindings_test FILTER "*/cuda"
  ENVIRONMENT INLAY_DEVICE=cuda INLAY_PTXAS= LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/simulator)

# For tests/python/pytorch/in_place_test.py.
add_library(test_exports MODULE exports.cpp)
target_link_libraries(test_exports PRIVATE inlay::inlay)
