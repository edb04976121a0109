# What every target of the project is built with. The build tree has the shape of an installed prefix.
if(NOT CMAKE_BUILD_TYPE AND PROJECT_IS_TOP_LEVEL)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
add_compile_options($<$<CONFIG:>:-O2>)  # In someone's project that has no build type.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_INSTALL_RPATH $ORIGIN/../lib)

# Designated initializers that leave fields at their defaults are how options are passed.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers $<$<BOOL:${INLAY_WERROR}>:-Werror>)

# A sanitizer's functions are left for the program to bring.
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_CXX_FLAGS MATCHES -fsanitize)
  string(APPEND CMAKE_SHARED_LINKER_FLAGS " -Wl,--no-undefined")
endif()

find_program(INLAY_LLD ld.lld-22)
if(INLAY_LLD AND CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  add_link_options(--ld-path=${INLAY_LLD})
endif()

# inlay_precompile(TARGET HEADER...)
function(inlay_precompile target)
  target_precompile_headers(${target} PRIVATE ${ARGN})
  if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
    target_compile_options(${target} PRIVATE "SHELL:-Xclang -fno-pch-timestamp")  # For ccache.
  endif()
endfunction()

# inlay_reuse_precompiled(PROGRAM LIBRARY) gives a program the precompiled headers of a library.
function(inlay_reuse_precompiled program library)
  target_precompile_headers(${program} REUSE_FROM ${library})
  set_target_properties(${program} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
  target_compile_options(${program} PRIVATE -fPIC)  # As the headers were, rather than -fPIE.
endfunction()
