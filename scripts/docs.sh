#!/usr/bin/env bash
# Builds the documentation site in build/docs/site. Zensical makes the manual and the lessons, and Doxygen the API
# reference. Any warning, such as one for a broken link, fails it.
#
#   scripts/docs.sh && python3 -m http.server --directory build/docs/site
source "$(dirname "$0")/setup.sh"

install_packages doxygen doxygen-awesome-css python3-venv
tools=build/docs-tools
if [[ ! -x $tools/bin/zensical ]]; then
  python3 -m venv "$tools"
  "$tools/bin/pip" install --quiet --disable-pip-version-check --no-compile 'zensical>=0.1,<0.2'
fi

rm -rf build/docs
python3 scripts/docs/pages.py build/docs
doxygen scripts/docs/Doxyfile
"$tools/bin/zensical" build --strict --config-file build/docs/mkdocs.yml
echo "The site is in build/docs/site."
