#!/usr/bin/env bash
# Checks all C++ with clang-format and clang-tidy, and all Python with ruff and mypy.
#
#   scripts/lint.sh [--changed [REVISION]]
#
# --changed keeps to the files that differ from REVISION, which is HEAD by default, or are new. clang-tidy sees a header
# only through a source file.
source "$(dirname "$0")/setup.sh"

if (($# > 2)) || [[ ${1:---changed} != --changed ]]; then
  echo "usage: scripts/lint.sh [--changed [REVISION]]" >&2
  exit 2
fi
revision=${1:+${2:-HEAD}}
[[ -z $revision ]] || git rev-parse --verify "$revision^{commit}" > /dev/null

install_packages "${build_packages[@]}" "${test_packages[@]}" clang-format-22 clang-tidy-22 git python3-venv

# The files that match the patterns, one a line.
files() {
  {
    if [[ $revision ]]; then git diff --name-only "$revision" -- "$@"; else git ls-files -- "$@"; fi
    git ls-files --others --exclude-standard -- "$@"
  } | while read -r file; do [[ ! -f $file ]] || echo "$file"; done
}
each() { xargs --no-run-if-empty --delimiter='\n' "$@"; }

status=0
echo "clang-format"
files '*.c' '*.cpp' '*.h' | each clang-format-22 --dry-run --Werror || status=1

echo "ruff and mypy"
python_tools=build/python-tools
if [[ ! -x $python_tools/bin/mypy ]]; then
  python3 -m venv "$python_tools"
  "$python_tools/bin/pip" install --quiet --disable-pip-version-check 'ruff>=0.8,<1' 'mypy>=1.13,<2'
fi
files '*.py' | each "$python_tools/bin/ruff" check --quiet || status=1
files '*.py' | each "$python_tools/bin/ruff" format --check --quiet || status=1
files '*.py' ':!tests' | each "$python_tools/bin/mypy" --no-error-summary || status=1

# clang-tidy needs the generated and precompiled headers.
echo "clang-tidy"
configure -DINLAY_TESTS=ON > /dev/null
build all > /dev/null
files '*.cpp' | python3 scripts/tidy.py || status=1

exit $status
