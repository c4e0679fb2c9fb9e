"""An intrinsic's call, and the function that it calls."""

from __future__ import annotations

import textwrap

from workbench.codegen.expressions import Expressions
from workbench.ir.intrinsic import Form
from workbench.lower.statements import Call


def call_text(call: Call, c: Expressions) -> str:
    """The statement that makes the call. The function's definition goes to the preamble."""
    form = call.form
    c.preamble.need(form.preamble)
    if form.body:
        c.preamble.need(_definition(form, c))
    addresses = call.operands
    arguments = [f"&{c.element(addresses[role])}" for role in form.operands]
    arguments += map(str, call.strides)
    return f"{form.function}({', '.join(arguments)});"


def _definition(form: Form, c: Expressions) -> str:
    parameters = []
    for role in form.operands:
        qualifier = "" if role is form.target.buffer else "const "
        parameters.append(f"{qualifier}{c.type(role.dtype)}* {role.name}")
    for role in form.operands:
        for dimension in form.open_strides(role):
            parameters.append(f"{c.type('int64')} {role.name}_stride{dimension}")
    body = textwrap.dedent(form.body).strip("\n").rstrip()
    head = f"{c.dialect.inline} void {form.function}({', '.join(parameters)})"
    return f"{head} {{\n{textwrap.indent(body, '  ')}\n}}"
