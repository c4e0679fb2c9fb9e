"""The language of each target's source, and lines of code as HTML."""

from __future__ import annotations

from functools import cache, lru_cache
from html import escape
from typing import NamedTuple

from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.token import Token, is_token_subtype

from workbench import Target

# A token takes the CSS class of the first family that it is in.
_CLASSES = (
    (Token.Comment.Preproc, "meta"),
    (Token.Comment, "comment"),
    (Token.Keyword, "keyword"),
    (Token.Operator.Word, "keyword"),
    (Token.Name.Builtin, "builtin"),
    (Token.Literal.Number, "number"),
    (Token.Literal.String, "string"),
)


class Dialect(NamedTuple):
    """A tab's title, Pygments' name for the language, and a download's suffix."""

    title: str
    language: str
    suffix: str


_C = Dialect("C", "c", "c")
_DIALECTS = {"cuda": Dialect("CUDA", "cuda", "cu"), "opencl": Dialect("OpenCL", "c", "cl")}


def dialect_of(target: Target) -> Dialect:
    return _DIALECTS.get(target.kind, _C)


@lru_cache(maxsize=8192)
def highlighted(line: str, language: str) -> str:
    """The line as HTML. An edit leaves most lines as they were, so each is highlighted alone and remembered."""
    pieces = []
    for token, characters in _lexer(language).get_tokens(line):
        styles = [name for family, name in _CLASSES if is_token_subtype(token, family)]
        text = escape(characters.removesuffix("\n"))
        if styles and text:
            text = f'<span class="wb-{styles[0]}">{text}</span>'
        pieces.append(text)
    return "".join(pieces)


@cache
def _lexer(language: str) -> Lexer:
    return get_lexer_by_name(language, stripnl=False)
