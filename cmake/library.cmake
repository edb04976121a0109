# libinlay.so: the language, the runtime, the ops and their bindings. Programs link to this alone, as inlay::inlay.
find_package(Threads REQUIRED)

add_library(inlay SHARED)
add_library(inlay::inlay ALIAS inlay)
foreach(part dsl runtime kernels bindings)
  target_sources(inlay PRIVATE $<TARGET_OBJECTS:inlay_${part}>)
  target_include_directories(inlay PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/${part}/include>)
  # Calls inside the library are direct, which a warm launch notices.
  target_compile_options(inlay_${part} PRIVATE -fno-semantic-interposition)
  inlay_precompile(inlay_${part} ${PROJECT_SOURCE_DIR}/cmake/standard.h)
endforeach()
target_precompile_headers(inlay_kernels PRIVATE <inlay/inlay.h>)
target_precompile_headers(inlay_bindings PRIVATE <inlay/inlay.h> <inlay/ops.h>)
set_target_properties(inlay PROPERTIES LINKER_LANGUAGE CXX)
target_compile_features(inlay PUBLIC cxx_std_20)
target_link_libraries(inlay PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
# Threads and a GPU driver's callbacks may be inside the library until the process ends, so it is never unloaded.
target_link_options(inlay PRIVATE LINKER:-Bsymbolic-functions LINKER:-z,nodelete)
# Symbols are looked up when the library is loaded, and not during a kernel's first call.
target_link_options(inlay PRIVATE LINKER:-z,now)
if(NOT INLAY_BORROWS_COMPILER)  # As the trees of scripts/sanitize.sh do.
  add_dependencies(inlay inlay_compiler)
endif()
