"""A refusal in the words of the form that it answers. The compiler's own speak of a Python call."""

from __future__ import annotations

import ast
import re
from functools import lru_cache

from workbench.primitives import PRIMITIVES

_LABELS = {
    "tensorize.tensor_intrin": "intrinsic",
    "skew.inner": "with",
    "merge.b": "with",
    "annotate.ann_key": "key",
    "annotate.ann_val": "value",
    "unannotate.ann_key": "key",
    "loop_partition.factors": "lengths",
    "peel.n": "iterations",
    "sample_perfect_tile.n": "parts",
    "sample_categorical.probs": "weights",
}
# Sentences that tell the user what to pass, and what that is in a form.
_SENTENCES = [
    (r"Write None for one factor", "Write `*` for one factor"),
    (r"(factor can|one may) be None", r"\1 be `*`"),
    (r"Leave out disable_predication", "Untick “disable predication”"),
    (r"Pass consumer_blocks=\[['\"](.*?)['\"]\]", r"Under options, tick only \1 among the consumer blocks"),
    (r"Pass the block that cache_read\(.*?\) returned", "Pick a block that fills a shared buffer"),
    (r"Use cache_read\(\.\.\., 'shared'\) and compute_at", "Use cache_read into shared, and compute_at"),
    (r"; pipeline\(.*?, 1\) removes", "; 1 stage removes"),
    (r"(?:Pass|Name) (a loop or a block|a block or a loop)", r"Pick \1"),
    (
        r"A tile has 1 to (\d+) factors and a limit that is positive or -1",
        r"There may be up to \1 parts, and the max innermost factor must be positive, or -1 for no limit",
    ),
    (r"Call rfactor", "Apply rfactor"),
    (r"\bconsumer_blocks\b", "the consumer blocks"),
    (r"\bfactor_axis\b", "the factor axis"),
]
_ARGUMENT = re.compile(r"(\w+) cannot use its argument `(\w+)`\. (It\b)?")
_CALL = re.compile(r"(?<![\w.])(?:sch\.)?(\w+)\(((?:[^()]|\([^()]*\))*)\)")
_ITEM = r"(?:None|[-+\d.e]+)"
_LIST = re.compile(rf"(?<![\w\]])\[({_ITEM}(?:, {_ITEM})*)\]")
_CUT_LIST = re.compile(rf"(?<![\w\]])\[((?:{_ITEM}, ){{8}})[\w, -]*")  # a message quotes only the start of a long one


def label_of(primitive: str, parameter: str) -> str:
    """What a form calls a parameter."""
    return _LABELS.get(f"{primitive}.{parameter}", parameter.removesuffix("_index").replace("_", " "))


@lru_cache(256)
def help_in_form_words(primitive: str, text: str) -> str:
    """A part of the primitive's docstring."""
    for parameter in PRIMITIVES[primitive].parameters:
        text = text.replace(f"`{parameter.name}`", f"`{label_of(primitive, parameter.name)}`")
    return re.sub(r"(may be|With no) None", r"\1 `*`", text)


def in_form_words(text: str) -> str:
    for pattern, replacement in _SENTENCES:
        text = re.sub(pattern, replacement, text)
    text = _ARGUMENT.sub(_field, text)
    text = _CALL.sub(_call, text)
    text = _LIST.sub(lambda found: f"`{_typed(found[1])}`", text)
    return _CUT_LIST.sub(lambda found: f"`{_typed(found[1])}…`", text)


def _typed(items: str) -> str:
    return items.replace("None", "*")


def _field(found: re.Match[str]) -> str:
    field = f"The field “{label_of(found[1], found[2])}”"
    return field if found[3] else f"{field} cannot be used. "


def _call(found: re.Match[str]) -> str:
    """`merge(i, j, delay=2)` becomes "merge on i, j (delay 2)"."""
    primitive = PRIMITIVES.get(found[1])
    try:
        call = ast.parse(f"call({found[2]})", mode="eval").body
    except (SyntaxError, ValueError):  # a name that is not an identifier
        return found[0]
    if primitive is None or not isinstance(call, ast.Call):
        return found[0]
    given = dict(zip((parameter.name for parameter in primitive.parameters), call.args, strict=False))
    given |= {str(keyword.arg): keyword.value for keyword in call.keywords}
    subjects = [argument.id for argument in call.args if isinstance(argument, ast.Name)]
    fields = []
    for name, value in given.items():
        is_the_only_output = name in ("write_buffer_index", "buffer_index")
        if isinstance(value, ast.Name) or is_the_only_output:
            continue
        text = _typed(ast.unparse(value).strip("[]'"))
        if name == primitive.parameters[0].name:
            subjects.insert(0, text)
        else:
            fields.append(f"{label_of(primitive.name, name)} {text}")
    words = f"{primitive.name} on {', '.join(subjects)}" if subjects else primitive.name
    return f"{words} ({'; '.join(fields)})" if fields else words
