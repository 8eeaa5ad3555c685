"""The Python code that a study file names. Reading it runs it."""

import sys
from importlib import import_module
from importlib.util import module_from_spec, spec_from_loader
from operator import attrgetter
from pathlib import Path

import cloudpickle

from idealobs.models.custom.functions import Code, failure

_helpers: set[str] = set()  # users' modules that were imported from beside a study


def read_code(name: str, folder: Path) -> Code:
    """`module:function` or `path.py:function`. A module in `folder` comes before installed ones."""
    where, _, attribute = name.strip().rpartition(":")
    if not (where and attribute):
        raise ValueError(f'{name!r} must be "module:function" or "path.py:function"')
    file = (
        folder / (where if where.endswith(".py") else f"{where.replace('.', '/')}.py")
    ).resolve()
    if where.endswith(".py"):
        file.stat()
    sys.path.insert(0, beside := str(file.parent if where.endswith(".py") else folder.resolve()))
    for earlier in _helpers:
        sys.modules.pop(earlier, None)
    before = set(sys.modules)
    # Python would take a helper's bytecode for current after an edit within the same second.
    writes, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        if file.is_file():  # from its text each time, so that an edit always counts
            module = module_from_spec(spec_from_loader(f"_study_{file.stem}", None))  # type: ignore[arg-type]
            module.__file__, sys.modules[module.__name__] = str(file), module
            exec(compile(file.read_bytes(), file, "exec"), vars(module))
        else:
            module = import_module(where)
        function = attrgetter(attribute)(module)
    except Exception as error:
        raise ValueError(f"{name} cannot be loaded: {failure(error, file)}") from error
    finally:
        sys.path.remove(beside)
        sys.dont_write_bytecode = writes
    helpers = b""
    for new in sorted({module.__name__} | sys.modules.keys() - before):
        source = Path(getattr(sys.modules[new], "__file__", None) or "")
        own = Path(beside, new.partition(".")[0])
        if source in (file, own.with_suffix(".py")) or source.is_relative_to(own):
            cloudpickle.register_pickle_by_value(sys.modules[new])  # workers lack these files
            helpers += source.read_bytes()
            _helpers.update({new} - {module.__name__})
    if not callable(function):
        raise ValueError(f"{name} is not a function")
    return Code(function, name.strip(), Path(module.__file__) if module.__file__ else None, helpers)
