#!/usr/bin/env bash
# Builds the runtime and its tests with a sanitizer, in build/SANITIZER, and runs them on the CPU and the simulated GPU.
#
#   scripts/sanitize.sh address|thread [GOOGLETEST OPTION...]
#
# The compiler library and the simulator are those of build/, which the sanitizer does not look into.
source "$(dirname "$0")/setup.sh"

case ${1:-} in
  # The check of a function's type reads before its code, where a kernel has no memory.
  address) flags="-fsanitize=address,undefined -fno-sanitize=function" ;;
  thread) flags="-fsanitize=thread -fno-sanitize-link-c++-runtime" ;;
  *) echo "usage: scripts/sanitize.sh address|thread [GOOGLETEST OPTION...]" >&2; exit 2 ;;
esac
tree=build/$1
shift

install_packages "${build_packages[@]}" "${test_packages[@]}" libclang-rt-22-dev
configure -DINLAY_TESTS=ON
build inlay_compiler inlay_simulator
cmake -S . -B "$tree" -G Ninja --log-level=WARNING -DCMAKE_C_COMPILER=clang-22 -DCMAKE_CXX_COMPILER=clang++-22 \
  -DCMAKE_BUILD_TYPE=None "-DCMAKE_CXX_FLAGS=-O1 -gline-tables-only -fno-sanitize-recover=all $flags" \
  -DINLAY_BORROWS_COMPILER=ON
cmake --build "$tree" --target runtime_test bindings_test
ln -sf "$PWD/build/lib/libinlay_compiler.so" "$tree/lib"

export INLAY_CACHE_DIR=$PWD/$tree/cache INLAY_TEST_MUTATIONS=${INLAY_TEST_MUTATIONS:-50000}
export ASAN_OPTIONS=allocator_may_return_null=1:verify_asan_link_order=0 TSAN_OPTIONS=allocator_may_return_null=1
export ZE_ENABLE_ALT_DRIVERS=none  # Intel's driver opens a library in a way that the sanitizers refuse.
for program in "$tree"/bin/{runtime,bindings}_test; do
  # A forked child leaves its parent's threads behind and starts its own, and both sanitizers object to that.
  # Their allocators also keep memory that glibc's would give back.
  INLAY_DEVICE=cpu "$program" --gtest_brief=1 --gtest_filter='-*.ForkedChild*:*.Shrinks*' "$@"
  INLAY_DEVICE=cuda INLAY_PTXAS= LD_LIBRARY_PATH=$PWD/build/simulator "$program" --gtest_brief=1 \
    --gtest_filter='*/cuda-*.ForkedChild*' "$@"
done
