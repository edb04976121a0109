# The compiler: libinlay_compiler.so, which holds its own hidden copy of LLVM and MLIR, and inlay-opt.
include(${PROJECT_SOURCE_DIR}/cmake/llvm.cmake)
find_package(SPIRV-Tools REQUIRED)

inlay_dialect(dialect/tile)
inlay_dialect(dialect/simt)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/(opt/main|driver/no_exit_handlers).cpp$")
add_library(inlay_compiler_objects OBJECT ${sources} ${INLAY_GENERATED})
target_include_directories(inlay_compiler_objects PUBLIC . include)
target_include_directories(inlay_compiler_objects SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(inlay_compiler_objects PUBLIC inlay_llvm SPIRV-Tools-static)
inlay_precompile(inlay_compiler_objects prelude.h dialect/tile.h dialect/simt.h)
# A compilation spends its time inside LLVM, so optimizing this code any harder only slows the build.
target_compile_options(inlay_compiler_objects PUBLIC -Og -fno-exceptions -fvisibility=hidden)
target_compile_definitions(inlay_compiler_objects PUBLIC NDEBUG)  # As LLVM's archives were built.

add_library(inlay_compiler SHARED driver/no_exit_handlers.cpp)
target_link_libraries(inlay_compiler PRIVATE inlay_compiler_objects)
target_link_options(inlay_compiler PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,nodelete)

add_executable(inlay-opt opt/main.cpp)
if(NOT INLAY_TESTS)
  set_target_properties(inlay-opt PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
target_link_libraries(inlay-opt PRIVATE inlay_compiler_objects)
inlay_reuse_precompiled(inlay-opt inlay_compiler_objects)
