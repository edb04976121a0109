#!/usr/bin/env bash
# Runs the tests of an unpacked archive of pack.sh, side by side, and then the examples.
#
#   [INLAY_DEVICE=cuda] [LIMIT=seconds] ./run-tests.sh [GOOGLETEST OPTION...]
#
# Each program is split into shards, so that a crash or a hang loses few tests. Their logs are kept in logs/.
set -uo pipefail
shopt -s extglob
cd "$(dirname "$0")"
export INLAY_CACHE_DIR=${INLAY_CACHE_DIR:-$PWD/cache}
limit=${LIMIT:-300}
shards=$((($(nproc) + 3) / 4))
rm -rf logs
mkdir logs

run() {
  local log=logs/$1.log status=0
  shift
  timeout --kill-after=5 "$limit" "$@" > "$log" 2>&1 || status=$?
  if ((status == 0)); then
    echo "ok      $log $(grep -E '^\[  (PASSED|SKIPPED) +\] [0-9]+ test' "$log" | tr '\n' ' ')"
  else
    echo "FAILED  $log, status $status$( ((status != 124)) || echo ": out of time")"
    grep -E '^\[  FAILED  \].*ms\)' "$log" || tail -n 5 "$log"
    touch logs/failed
  fi
}

while read -r program; do
  [[ -x bin/$program ]] || { echo "FAILED  bin/$program is not in the archive"; touch logs/failed; continue; }
  for ((shard = 0; shard < shards; ++shard)); do
    GTEST_TOTAL_SHARDS=$shards GTEST_SHARD_INDEX=$shard run "$program-$shard" "bin/$program" "$@" &
  done
done < test-programs.txt
if (($# == 0)) && python3 -c 'import numpy' 2> /dev/null; then
  export PYTHONPATH=$PWD/python INLAY_TEST_BUILD=$PWD
  discover=(python3 -B -m unittest discover --start-directory)
  run python "${discover[@]}" tests/python --pattern '*_test.py' &
  if python3 -c 'import torch' 2> /dev/null; then
    for file in tests/python/pytorch/*_test.py; do
      run "pytorch-$(basename "$file" .py)" "${discover[@]}" tests/python/pytorch --pattern "$(basename "$file")" &
    done
  fi
fi
wait
if (($# == 0)); then
  for source in examples/!(embed|sharded).cpp; do run "$(basename "$source" .cpp)" "bin/$(basename "$source" .cpp)"; done
fi
[[ ! -e logs/failed ]]
