"""Every public name, with its parameters.

python tests/product/public_surface.py > tests/product/released_surface.txt     # at a release
"""

import inspect
from importlib import import_module

PACKAGES = [
    "workbench",
    "workbench.intrinsics",
    "workbench.ops",
    "workbench.rules",
    "workbench.runtime",
    "workbench.search",
    "workbench.kits.spatial_pack",
    "workbench.teach",
    "workbench.teach.goals",
    "workbench.kits.winograd",
    "workbench_widgets",
]


def parameters(value):
    """As in `(sch, target=0)`, where 0 stands for any default. Empty for what is not called."""
    if not callable(value) or (inspect.isclass(value) and not inspect.isfunction(value.__init__)):
        return ""
    signature = inspect.signature(value)
    bare = [
        each.replace(annotation=each.empty, default=each.empty if each.default is each.empty else 0)
        for each in signature.parameters.values()
    ]
    return str(inspect.Signature(bare))


def members(cls, left_out):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("workbench") and base not in left_out]
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    return sorted(name for name in names if not name.startswith("_") or name == "__call__")


def surface(repeats=True):
    """Without `repeats`, a class's members are listed under its first name only, and not again under its subclasses."""
    packages = map(import_module, PACKAGES)
    values = {f"{each.__name__}.{name}": getattr(each, name) for each in packages for name in each.__all__}
    first_names = {value: path for path, value in reversed(values.items()) if inspect.isclass(value)}
    found = {}
    for path, value in values.items():
        found[path] = parameters(value)
        if inspect.isclass(value) and (repeats or first_names[value] == path):
            listed = (
                set() if repeats else {base for cls in value.__mro__[1:] if cls in first_names for base in cls.__mro__}
            )
            found |= {f"{path}.{name}": parameters(getattr(value, name, None)) for name in members(value, listed)}
    return found


if __name__ == "__main__":
    print(*(name + call for name, call in surface(repeats=False).items()), sep="\n")
