"""An intrinsic's call, and the function that it calls."""

from __future__ import annotations

import textwrap

from workbench.codegen.expressions import Expressions
from workbench.ir.intrinsic import Form
from workbench.lower.statements import Call


def call_text(call: Call, c: Expressions) -> str:
    form, addresses = call.form, call.operands
    c.preamble.need(form.preamble)
    if form.body:
        c.preamble.need(_definition(call, c))
    arguments = [f"&{c.element(addresses[own])}" for own in form.operands]
    return f"{form.function}({', '.join([*arguments, *map(str, call.strides)])});"


def _definition(call: Call, c: Expressions) -> str:
    form = call.form
    pointers = [f"{'const ' * (own is not form.target.buffer)}{c.type(own.dtype)}* {own.name}" for own in form.operands]
    strides = [f"{c.type('int64')} {name}" for name in _stride_names(form)]
    body = textwrap.indent(textwrap.dedent(form.body).strip("\n").rstrip(), "  ")
    return f"{c.dialect.inline} void {form.function}({', '.join([*pointers, *strides])}) {{\n{body}\n}}"


def _stride_names(form: Form) -> list[str]:
    return [f"{own.name}_stride{dimension}" for own in form.operands for dimension in form.open_strides(own)]
