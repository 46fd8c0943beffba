"""Runs in the kernel, as the text of the skills' setup cell. The host never imports it."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder


class SkillFinder:
    """Comes before sys.path, so that no file in /workspace can stand in for a skill."""

    def __init__(self, folders: dict[str, str]) -> None:
        self.folders = folders

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [self.folders[name]]) if name in self.folders else None


def install(packages: Sequence[tuple[str, str, str, Sequence[str]]]) -> None:
    sys.meta_path.insert(0, SkillFinder({module: folder for _, module, folder, _ in packages}))
    for skill, module, folder, functions in packages:
        if problem := check(module, folder, functions):
            raise ImportError(
                f"The skill {skill} is broken: {problem}. Mend it or do not grant it."
            )


def check(module: str, folder: str, functions: Sequence[str]) -> str | None:
    try:
        loaded = import_module(module)
        missing = [name for name in functions if not callable(getattr(loaded, name, None))]
    except (Exception, SystemExit) as error:
        return f"importing {module} gave {type(error).__name__}: {error}"
    if not str(getattr(loaded, "__file__", "")).startswith(folder + "/"):
        return f"the kernel already has another module named {module}"
    return f"SKILL.md declares {missing[0]}, which {module} lacks" if missing else None
