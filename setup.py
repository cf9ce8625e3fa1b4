"""Compiles the CPU libraries into the wheel. Everything else is declared in pyproject.toml."""

import importlib.util
import sys
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py

CPU_PACKAGE = Path("caffepy", "devices", "cpu")


class BuildWithLibraries(build_py):
    def run(self) -> None:
        super().run()
        if self.editable_mode:
            return  # A checkout compiles what it needs on first use.
        # Loaded by path, because the package's dependencies are absent while it is built.
        spec = importlib.util.spec_from_file_location("cpu_build", CPU_PACKAGE / "build.py")
        sys.modules[spec.name] = builder = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(builder)
        builder.build_all(Path(self.build_lib) / CPU_PACKAGE)


class WheelForAnyPython(bdist_wheel):
    """The libraries are loaded by ctypes, so the wheel is tied to a platform but not to a Python."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


class PlatformDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        return True


setup(
    cmdclass={"build_py": BuildWithLibraries, "bdist_wheel": WheelForAnyPython},
    distclass=PlatformDistribution,
)
