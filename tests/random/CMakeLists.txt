# Random programs, for language_test's quick run and for the long ones of bin/random_programs.
add_library(inlay_random_programs STATIC
  draft.cpp draft_memory.cpp draft_products.cpp draft_sources.cpp draft_tiles.cpp elements.cpp evaluator.cpp forms.cpp
  generator.cpp program.cpp runner.cpp shrinker.cpp tiles.cpp)
target_link_libraries(inlay_random_programs PUBLIC inlay_test_support)
target_precompile_headers(inlay_random_programs REUSE_FROM inlay_test_support)
set_source_files_properties(elements.cpp evaluator.cpp program.cpp tiles.cpp
  PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)

add_executable(random_programs main.cpp)
target_link_libraries(random_programs PRIVATE inlay_random_programs)
