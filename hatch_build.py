"""Put `book/vecbook` at the top level of the wheel. A static `force-include` would also copy it in editable mode."""

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class VecbookHook(BuildHookInterface):
    def initialize(self, version, build_data):
        if version == "standard":
            build_data["force_include"]["book/vecbook"] = "vecbook"
