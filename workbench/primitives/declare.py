"""One declaration for each primitive. Its Schedule method, trace form, widget form and reference all come from it."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from itertools import takewhile
from numbers import Number
from random import Random
from typing import Annotated, Any, Literal, ParamSpec

from workbench.ir.buffer import SCOPES
from workbench.ir.index import Var
from workbench.ir.nodes import TAGS, BlockKey, Site
from workbench.ir.program import Program


class Elsewhere(Enum):
    """The places to compute a block that are not loops, by their sampling decisions."""

    INLINE = -2
    ROOT = -1


Kind = Literal[
    "loop", "loops", "block", "block_or_loop", "location", "blocks", "factors", "integer", "integers", "numbers",
    "flag", "choice", "text", "annotation", "buffer", "index_map", "random",
]  # fmt: skip

LoopArg = Annotated[Var, "loop"]
MoreLoopsArg = Annotated[Sequence[Var] | None, "loops"]  # see `OpenSignature`
BlockArg = Annotated[Site, "block"]
BlockOrLoopArg = Annotated[Site | Var | None, "block_or_loop"]  # None is the root
LocationArg = Annotated[Var | Elsewhere, "location"]
BlocksArg = Annotated[Sequence[Site] | None, "blocks"]
FactorsArg = Annotated[Sequence[int | None], "factors"]
IntArg = Annotated[int, "integer"]
BufferIndexArg = Annotated[int | str, "integer"]  # a position, or the buffer's name
MaybeIntArg = Annotated[int | None, "integer"]
IntsArg = Annotated[Sequence[int], "integers"]
MaybeIntsArg = Annotated[Sequence[int] | None, "integers"]
NumbersArg = Annotated[Sequence[float] | None, "numbers"]
FlagArg = Annotated[bool, "flag"]
ScopeArg = Annotated[str, "choice", SCOPES]
TagArg = Annotated[str, "choice", TAGS]
TextArg = Annotated[str, "text"]
AnnotationArg = Annotated[Any, "annotation"]
BufferArg = Annotated[str | tuple[str, int], "buffer"]
IndexMapArg = Annotated[Callable[..., Any], "index_map"]
RandomArg = Annotated[Random, "random"]  # supplied by the schedule

Result = Var | BlockKey | int | Elsewhere


@dataclass(frozen=True, slots=True)
class Outcome:
    """The new program, what the call returns, and the arguments to record in place of those given."""

    program: Program
    result: Result | Sequence[Result] | None = None
    decided: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Parameter:
    """One argument of a primitive. `kind` says how it is looked up, recorded and asked for in the widget.

    A `variadic` one takes any number of values. An integer that `takes_name` may be given as a buffer's name.
    """

    name: str
    kind: Kind
    choices: tuple[str, ...]
    default: Any
    variadic: bool
    takes_name: bool = False

    @property
    def required(self) -> bool:
        return self.default is inspect.Parameter.empty


@dataclass(frozen=True, slots=True)
class Primitive:
    """`function(program, *arguments)` is pure. `signature` and `parameters` are what a user passes."""

    name: str
    function: Callable[..., Outcome]
    signature: inspect.Signature
    parameters: tuple[Parameter, ...]
    samples: bool

    @property
    def doc(self) -> str:
        return inspect.getdoc(self.function) or ""

    @property
    def family(self) -> str:
        """The name of the file that declares it, which groups it in the reference and in the widget."""
        return self.function.__module__.rpartition(".")[2]


class OpenSignature(inspect.Signature):
    """Its last parameter, a keyword, also collects the loops that directly follow the required arguments.

    So `merge(a, b, c)` is `merge(a, b, others=[c])`, while in `merge(a, b, 1)` the number is still the delay.
    """

    __slots__ = ()

    def bind(self, /, *args: Any, **kwargs: Any) -> inspect.BoundArguments:
        *parameters, last = self.parameters.values()
        start = sum(parameter.default is parameter.empty for parameter in parameters)
        more = list(takewhile(lambda value: not isinstance(value, Number), args[start:]))
        if more and last.name not in kwargs:
            rest = args[start + len(more) :]
            return super().bind(*args[:start], *rest, **kwargs, **{last.name: more})
        return super().bind(*args, **kwargs)


PRIMITIVES: dict[str, Primitive] = {}
P = ParamSpec("P")


def _parameter(declared: inspect.Parameter, annotation: Any) -> Parameter:
    _, kind, *choices = typing.get_args(annotation)
    return Parameter(
        declared.name,
        kind,
        choices=choices[0] if choices else (),
        default=declared.default,
        variadic=declared.kind is inspect.Parameter.VAR_POSITIONAL,
        takes_name=annotation == BufferIndexArg,
    )


def primitive(function: Callable[P, Outcome]) -> Callable[P, Outcome]:
    """Declare a primitive. Each parameter after the program has one of the `...Arg` types above."""
    hints = typing.get_type_hints(function, include_extras=True)
    _, *declared = inspect.signature(function).parameters.values()
    visible = [parameter for parameter in declared if hints[parameter.name] != RandomArg]
    parameters = [_parameter(parameter, hints[parameter.name]) for parameter in visible]
    signature_type = OpenSignature if parameters and parameters[-1].kind == "loops" else inspect.Signature
    signature = signature_type([parameter.replace(annotation=inspect.Parameter.empty) for parameter in visible])
    name = function.__name__
    PRIMITIVES[name] = Primitive(name, function, signature, tuple(parameters), samples=len(visible) < len(declared))
    return function
