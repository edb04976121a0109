# The `inlay` command, which sees only the public headers.
find_package(CLI11 REQUIRED)

add_executable(inlay_command cache.cpp devices.cpp dump.cpp library_ops.cpp main.cpp)
target_link_libraries(inlay_command PRIVATE inlay::inlay CLI11::CLI11)
target_compile_definitions(inlay_command PRIVATE INLAY_VERSION="${PROJECT_VERSION}")
set_target_properties(inlay_command PROPERTIES OUTPUT_NAME inlay)
# Optimizing CLI11 would take longer than all the parsing that it will ever do.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)
