"""What the manual promises: each public name, with its parameters. At a release, run

    PYTHONPATH=docs python tests/product/public_surface.py > tests/product/released_surface.txt

and read the difference. A member that only shares a name with one that is shown belongs in `public_names.NAMESAKES`.
"""

import inspect
import re

from public_names import exercises, exports, is_called, members, public_names, results, shown_code, with_subclasses


def parameters(entry):
    """As in `(sch, target=0)`, where 0 stands for any default. Empty for what is not called."""
    if entry.signature is None:
        return ""
    bare = []
    for each in entry.signature.parameters.values():
        default = each.empty if each.default is each.empty else 0
        bare.append(each.replace(annotation=each.empty, default=default))
    return str(inspect.Signature(bare))


def surface():
    lines = []
    for entry in public_names():
        lines.append(entry.path + parameters(entry) if is_called(entry) else entry.path)
    for entry in exercises().values():
        if re.search(rf"\bexercises\.{entry.name}\b", shown_code()):
            lines.append(entry.path)
    return sorted(set(lines))


def finder():
    """A function from a path to the entries that it leads to today, whether or not the manual still shows them."""
    named = exports() | exercises()

    def members_named(name, classes):
        found = [members(cls, "").get(name) for cls in classes]
        return list(filter(None, found))

    def find(path):
        if path in named:
            return [named[path]]
        source, arrow, name = path.rpartition(" -> ")
        if arrow:
            classes = [cls for entry in find(source) for cls in results(entry)]
            return members_named(name, [each for cls in classes for each in with_subclasses(cls)])
        owner, _, name = path.rpartition(".")
        if owner in named and inspect.isclass(named[owner].value):
            return members_named(name, [named[owner].value])
        return []

    return find


if __name__ == "__main__":
    print(*surface(), sep="\n")
