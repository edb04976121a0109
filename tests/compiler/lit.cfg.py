"""Runs the `RUN:` lines of each .mlir file here. CMakeLists.txt gives the folders."""

# ruff: noqa: F821 (lit defines `config` and `lit_config`)
import os

import lit.formats

config.name = "compiler"
config.suffixes = [".mlir"]
config.test_format = lit.formats.ShTest()
config.test_source_root = os.path.dirname(__file__)
config.test_exec_root = lit_config.params["output"]
config.environment["PATH"] = lit_config.params["tools"] + os.pathsep + config.environment["PATH"]
