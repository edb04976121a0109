inlay_add_test(kernels_test SOURCES attention_test.cpp layer_norm_test.cpp optimizer_test.cpp references.cpp)
