"""Each module here is a family of benchmarks, and lists them in its `SECTIONS`. See ../README.md."""

import importlib
import pkgutil

from section import Section


def all_sections() -> dict[str, Section]:
    families = (importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__))
    return {name: section for family in families for name, section in family.SECTIONS.items()}
