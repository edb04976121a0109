#!/usr/bin/env bash
# Configures the project without each of its optional dependencies, and checks that nothing that would be built or
# installed needs the one that is absent. Building it all again each time would take too long.
#
#   optional_dependencies.sh SOURCE_FOLDER CMAKE_OPTION...
set -euo pipefail
source=$1
shift
options=("$@")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# without NAME PATTERN CMAKE_OPTION...: no command of the build may match PATTERN. Earlier options stay in force.
without() {
  local name=$1 pattern=$2
  shift 2
  cmake -S "$source" -B "$work/build" -G Ninja --no-warn-unused-cli "${options[@]}" "$@" > /dev/null
  ninja -C "$work/build" -t commands all > "$work/commands"
  for product in lib/libinlay.so lib/libinlay_compiler.so bin/inlay bin/demo; do
    grep -qF -- "-o $product " "$work/commands" || { echo "without $name, $product is not built" >&2; exit 1; }
  done
  if grep -oE -m 1 -- "$pattern" "$work/commands"; then echo "the build needs $name, which is absent" >&2; exit 1; fi
  echo "The build does without $name."
}

# On a machine without MPI, FindMPI runs and fails. It then leaves a target behind, which disabling it would not.
mpi='sharded\.cpp|sharding_test\.cpp|libmpi'
without MPI "$mpi" -DINLAY_TESTS=ON -DMPI_SKIP_COMPILER_WRAPPER=ON -DMPI_SKIP_GUESSING=ON -DMPI_ASSUME_NO_BUILTIN_MPI=ON \
  -DCMAKE_DISABLE_FIND_PACKAGE_PkgConfig=ON
without NCCL 'nccl' -DINLAY_NCCL_INCLUDE=OFF -DINLAY_NCCL_LIBRARY=OFF
without "the CUDA toolkit" 'cuda_declarations' -DINLAY_CUDA_INCLUDE=OFF
without lld 'ld-path' -DINLAY_LLD=OFF

# What scripts/demo.sh configures, with none of the packages that only the tests need.
without "the tests' packages" "$mpi|gtest|rapidcheck|OpenCL|ze_loader" -DINLAY_TESTS=OFF -DINLAY_PYTHON=OFF \
  -DCMAKE_DISABLE_FIND_PACKAGE_{GTest,rapidcheck,OpenCL}=ON -DINLAY_LEVEL_ZERO_LOADER=OFF
