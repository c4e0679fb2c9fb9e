"""Which primitives take what is picked, and which of their parameters are left for the form to ask."""

from __future__ import annotations

from collections.abc import Sequence

from workbench.ir.nodes import Block, Loop, Node
from workbench.primitives.declare import Parameter, Primitive

# The kinds of parameter whose value is picked in the graph, and what each takes.
PICKABLE: dict[str, tuple[type, ...]] = {
    "loop": (Loop,),
    "location": (Loop,),
    "block": (Block,),
    "block_or_loop": (Loop, Block),
}
# These take their second loop from the pick or from a drop-down, and the two in the program's order.
PAIRED = ("skew", "merge")


def subject_kind(primitive: Primitive) -> str:
    """The kind of its first parameter, if that is something to pick."""
    if primitive.parameters and primitive.parameters[0].kind in PICKABLE:
        return primitive.parameters[0].kind
    return ""


def is_pair(primitive: Primitive, picked: Sequence[Node]) -> bool:
    """Whether the pick gives the second loop too. `merge` also takes more than two."""
    if primitive.name == "merge":
        return len(picked) >= 2
    return primitive.name in PAIRED and len(picked) == 2


def takes(primitive: Primitive, picked: Sequence[Node]) -> bool:
    """With nothing picked, the subject is the whole program."""
    if primitive.name == "sample_categorical":
        return len(picked) == 1 and isinstance(picked[0], Loop)
    kind = subject_kind(primitive)
    if not picked:
        return not kind or primitive.name in ("annotate", "unannotate")
    if not kind or not all(isinstance(node, PICKABLE[kind]) for node in picked):
        return False
    if primitive.parameters[0].variadic:
        return len(picked) > 1
    return len(picked) == 1 or is_pair(primitive, picked)


def asked_parameters(primitive: Primitive) -> Sequence[Parameter]:
    """The pick is the first argument. Several picks still need their order."""
    if subject_kind(primitive) and not primitive.parameters[0].variadic:
        return primitive.parameters[1:]
    return primitive.parameters
