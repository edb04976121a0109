#!/usr/bin/env bash
# What a user does: installs, moves the prefix, builds the first program against it with g++, and runs that twice.
#
#   installed_package.sh SOURCE_FOLDER BUILD_FOLDER
set -euo pipefail
source=$1 build=$2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

fail() {
  echo "$1" >&2
  exit 1
}

cmake --install "$build" --prefix installed > /dev/null
mv installed 'moved prefix'
prefix="$work/moved prefix"
if grep -rlF -e "$source/" -e "$work/installed" "$prefix/lib/cmake"; then fail "the package names its old places"; fi

mkdir project
cp "$source"/examples/{first_program.cpp,01_vector_add.cpp,lesson.h} project
cat > project/CMakeLists.txt << 'END'
cmake_minimum_required(VERSION 3.25)
project(user CXX)
set(CMAKE_NO_SYSTEM_FROM_IMPORTED ON)  # So that warnings in inlay's headers count.
find_package(inlay 0.1 REQUIRED)
add_executable(first_program first_program.cpp)
target_compile_options(first_program PRIVATE -O2 -Wall -Wextra -Werror)
target_link_libraries(first_program PRIVATE inlay::inlay)

add_executable(bundled 01_vector_add.cpp)
target_link_libraries(bundled PRIVATE inlay::inlay)
inlay_embed_bundle(bundled TARGETS sm_80 sm_90a spirv RECORD OPS rms_norm --width 64)
END
export INLAY_CACHE_DIR=$work/cache INLAY_CACHE_SIZE=1G
if [[ -d $build/cuda ]]; then export CUDA_HOME=$build/cuda; fi  # What scripts/test.sh fetched is not installed.
cmake -S project -B project/build -G Ninja -DCMAKE_CXX_COMPILER=g++ "-DCMAKE_PREFIX_PATH=$prefix"
cmake --build project/build

for program in project/build/first_program "$prefix/bin/inlay"; do
  [[ $(ldd "$program") == *"libinlay.so => $prefix/"* ]] || fail "$program does not use the moved library"
done

export INLAY_LOG=1
project/build/first_program 2>&1 | tee first.log
project/build/first_program 2>&1 | tee second.log
grep -q '^inlay: compiled attention ' first.log || fail "the first process did not compile"
grep -q '^inlay: cached attention ' second.log || fail "the second process did not use the cache"
if grep -q '^inlay: compiled ' second.log; then fail "the second process compiled"; fi

export PKG_CONFIG_PATH=$prefix/lib/pkgconfig
pkg-config --cflags --libs inlay |
  xargs gcc -std=c99 -pedantic -Wall -Wextra -Wno-missing-field-initializers -Werror "$source/examples/from_c.c" -o from_c
./from_c

"$prefix/bin/inlay" flags | xargs -d '\n' g++ project/01_vector_add.cpp -o by_flags
./by_flags

"$prefix/bin/inlay" cache verify
"$prefix/bin/inlay" dump --target sm_90a --out stages -- project/build/first_program
grep -q 'wgmma.mma_async' stages/linear_relu-*/kernel.ptx || fail "the program's product is not on tensor cores"

# The embedded bundle is all that a deployment needs, here on the simulated GPU.
rm "$prefix/lib/libinlay_compiler.so"
LD_LIBRARY_PATH=$build/simulator INLAY_DEVICE=cuda INLAY_PTXAS= project/build/bundled
