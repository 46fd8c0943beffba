"""The bytecode of all that a sandbox imports as it starts, in one file.

That is over 400 modules, and opening them one by one through the image's file system takes longer
than running them. As a program, this compiles the worker and writes the file.
"""

import marshal
import os
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType

HERE = os.path.dirname(__file__)
BUNDLE = os.path.join(HERE, "preload.marshal")
UNUSED = ("debugpy", "jedi")
"""ipykernel imports these where it finds them, at a cost of 9 MiB."""

_modules: dict[str, tuple[str, bytes]] = {}
"""The path and the code of each module that has not been imported yet."""


class _Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType | None:
        if fullname not in _modules:
            return super().get_code(fullname)
        code: CodeType = marshal.loads(_modules.pop(fullname)[1])
        return code


class _Finder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in _modules:
            return None
        origin = _modules[name][0]
        spec = ModuleSpec(name, _Loader(name, origin), origin=origin)
        spec.has_location = True
        if origin.endswith("/__init__.py"):
            spec.submodule_search_locations = [os.path.dirname(origin)]
        return spec


def _import_worker() -> None:
    sys.modules.update(dict.fromkeys(UNUSED))  # type: ignore[arg-type]
    import cellblock_worker.bridge.loop  # noqa: F401

    for name in UNUSED:
        del sys.modules[name]


def preload() -> None:
    finder = _Finder()
    with open(BUNDLE, "rb") as file:
        _modules.update(marshal.loads(file.read()))
    sys.meta_path.insert(0, finder)
    _import_worker()
    sys.meta_path.remove(finder)
    _modules.clear()


def _build() -> None:
    _import_worker()
    specs = [getattr(module, "__spec__", None) for module in list(sys.modules.values())]
    bundle = {
        spec.name: (spec.origin, marshal.dumps(spec.loader.get_code(spec.name)))
        for spec in specs
        if spec and type(spec.loader) is SourceFileLoader
    }
    with open(BUNDLE, "wb") as file:
        marshal.dump(bundle, file)
    import compileall

    # The root is read-only in a sandbox, so what is not compiled now is compiled at every start.
    compileall.compile_dir(HERE, quiet=1)


if __name__ == "__main__":
    _build()
