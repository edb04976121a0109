# The compiler: libinlay_compiler.so, which holds its own hidden copy of LLVM and MLIR, and inlay-opt.
include(${PROJECT_SOURCE_DIR}/cmake/llvm.cmake)
find_package(SPIRV-Tools REQUIRED)

inlay_dialect(dialect/tile)
inlay_dialect(dialect/simt)

add_library(inlay_compiler_objects OBJECT
  analysis/aliasing.cpp analysis/box.cpp analysis/indices.cpp analysis/parameters.cpp analysis/runs.cpp
  analysis/window.cpp
  codegen/arithmetic.cpp codegen/atomics.cpp codegen/back_end_passes.cpp codegen/conversions.cpp codegen/machine.cpp
  codegen/source_lines.cpp
  cpu/checks.cpp cpu/cpu.cpp cpu/dot.cpp cpu/fusion.cpp cpu/host_arithmetic.cpp cpu/in_place.cpp cpu/loops.cpp
  cpu/memory.cpp cpu/object.cpp cpu/parts.cpp cpu/program.cpp cpu/reduce.cpp cpu/streaks.cpp cpu/tiles.cpp
  dialect/simt.cpp dialect/simt_verifiers.cpp dialect/tile.cpp
  driver/compilation.cpp driver/json.cpp driver/library.cpp driver/pipeline.cpp driver/remarks.cpp driver/stage.cpp
  nvidia/await_late.cpp nvidia/bulk_loads.cpp nvidia/bulk_stores.cpp nvidia/copies.cpp nvidia/cuda_threads.cpp
  nvidia/hopper_threads.cpp nvidia/long_kernels.cpp nvidia/mma_sync.cpp nvidia/nvidia.cpp nvidia/obstacles.cpp
  nvidia/operands.cpp nvidia/overlap_products.cpp nvidia/prefetch.cpp nvidia/rings.cpp nvidia/scout.cpp
  nvidia/sink_awaits.cpp nvidia/skeleton.cpp nvidia/split_producer.cpp nvidia/stream_loads.cpp nvidia/tensor_maps.cpp
  nvidia/use_bulk_stores.cpp nvidia/use_mma_sync.cpp nvidia/use_wgmma.cpp nvidia/wgmma.cpp
  passes/check_values.cpp passes/differentiate.cpp passes/guard_masks.cpp passes/resolve_views.cpp passes/simplify.cpp
  simt/buffers.cpp simt/hazards.cpp simt/layout.cpp simt/rearrangements.cpp simt/scratch.cpp simt/sharing.cpp
  simt/lowering/combiner.cpp simt/lowering/control.cpp simt/lowering/dot.cpp simt/lowering/indexed.cpp
  simt/lowering/memory.cpp simt/lowering/reduce.cpp simt/lowering/scan.cpp simt/lowering/shared.cpp
  simt/lowering/tables.cpp simt/lowering/threads.cpp
  simt/passes/allocate_shared.cpp simt/passes/assign_layouts.cpp simt/passes/check_shares.cpp
  simt/passes/choose_warps.cpp
  simt/passes/defer_sums.cpp simt/passes/insert_barriers.cpp simt/passes/layout_choice.cpp
  spirv/binary.cpp spirv/builtins.cpp spirv/legalize.cpp spirv/opencl_arithmetic.cpp spirv/spirv.cpp
  spirv/spirv_threads.cpp spirv/use_xmx.cpp spirv/xmx_threads.cpp
  ${INLAY_GENERATED})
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
