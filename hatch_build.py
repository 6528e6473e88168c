"""Compiles the native runtime into the package, which spares each user's first call that time."""

import sys
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class PrebuildRuntime(BuildHookInterface):
    def initialize(self, version, build_data):
        sys.path.insert(0, str(Path(self.root, "src")))
        from canela.targets.cpu.runtime.image import prebuild

        prebuild()
        build_data["artifacts"].append("/src/canela/targets/cpu/runtime/prebuilt/*.o")
