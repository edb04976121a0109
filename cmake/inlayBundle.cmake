# inlay_embed_bundle(TARGET TARGETS target... [RECORD [ARGUMENTS word...]] [PROGRAM command...] [OPS word...] [CORES n])
#
# Compiles kernels while the project is built, which takes no GPU, and links them into an executable or a shared library.
#
#   RECORD    those that TARGET itself launches when it is run with ARGUMENTS; its sources are compiled a second time
#   PROGRAM   those that another program launches, which may be named by its CMake target
#   OPS       library ops with their options, as `inlay bundle` takes them
function(inlay_embed_bundle target)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "RECORD" "CORES" "TARGETS;ARGUMENTS;PROGRAM;OPS")
  if(ARG_UNPARSED_ARGUMENTS OR NOT ARG_TARGETS OR NOT (ARG_RECORD OR ARG_PROGRAM OR ARG_OPS) OR (ARG_RECORD AND ARG_PROGRAM))
    message(FATAL_ERROR "inlay_embed_bundle(${target}) needs TARGETS, and OPS or one of RECORD and PROGRAM")
  endif()

  # The target cannot be run before it has its bundle, so a twin without one is.
  if(ARG_RECORD)
    get_target_property(sources ${target} SOURCES)
    add_executable(${target}_recorder EXCLUDE_FROM_ALL ${sources})
    foreach(property COMPILE_DEFINITIONS COMPILE_FEATURES COMPILE_OPTIONS CXX_EXTENSIONS CXX_STANDARD INCLUDE_DIRECTORIES
                     LINK_DIRECTORIES LINK_LIBRARIES LINK_OPTIONS)
      get_target_property(value ${target} ${property})
      if(NOT value STREQUAL "value-NOTFOUND")
        set_target_properties(${target}_recorder PROPERTIES ${property} "${value}")
      endif()
    endforeach()
    set(ARG_PROGRAM ${target}_recorder ${ARG_ARGUMENTS})
  endif()

  set(words ${ARG_OPS})
  set(inputs inlay::command $<TARGET_FILE:inlay::inlay>)
  if(ARG_CORES)
    list(PREPEND words --cores ${ARG_CORES})
  endif()
  if(ARG_PROGRAM)
    list(POP_FRONT ARG_PROGRAM program)
    if(TARGET ${program})
      list(APPEND inputs ${program})
      set(program $<TARGET_FILE:${program}>)
    endif()
    list(APPEND words -- ${program} ${ARG_PROGRAM})
  endif()

  set(source ${CMAKE_CURRENT_BINARY_DIR}/${target}_bundle.cpp)
  list(JOIN ARG_TARGETS , targets)
  add_custom_command(OUTPUT ${source} DEPENDS ${inputs}
    COMMAND inlay::command bundle --target ${targets} --out ${source} ${words}
    COMMENT "Bundling the kernels of ${target} for ${targets}" VERBATIM)
  target_sources(${target} PRIVATE ${source})
endfunction()
