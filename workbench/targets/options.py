"""The options of each kind of target, and how they are read from text."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping

from workbench.errors import WorkbenchError, did_you_mean

GPU_LIMITS = ("max_threads_per_block", "thread_warp_size", "max_shared_memory_per_block")
DATA_SHEET = ("sms", "clock_mhz", "memory_gb_per_s", "l2_bytes")  # enough to describe a card that is not listed
CARD_FIGURES = (*DATA_SHEET, "memory_bytes", "shared_per_sm", "threads_per_sm", "blocks_per_sm")
OPTIONS = {
    "cuda": ("arch", "card", *CARD_FIGURES, *GPU_LIMITS),
    "cpu": ("mcpu", "cores"),
    "opencl": GPU_LIMITS,
    "hexagon": ("mcpu", "cores", "vtcm_capacity"),
    "c": (),
    "rocm": ("mcpu", *GPU_LIMITS),
    "vulkan": GPU_LIMITS,
    "metal": GPU_LIMITS,
}

_SYNONYMS = {"num_cores": "cores"}
# TVM prints these with its targets. They describe its own toolchain or repeat a limit, and mean nothing here.
_IGNORED = frozenset(
    ("tag", "model", "device", "libs", "host", "mtriple", "mattr", "mfloat_abi", "mabi", "llvm_options", "opt_level")
) | frozenset(("max_num_threads", "registers_per_block", "l2_cache_size_bytes", "max_function_args", "link_params"))

_COUNT = "[1-9][0-9]{0,3}", "from 1 to 9999"
_RATE = r"[1-9][0-9]{0,5}(\.[0-9]+)?", "a number from 1 to 999999"
_SIZE = "[1-9][0-9]{0,12}", "a positive whole number of bytes"
_FORMS = {
    "card": (r"[\w][\w .()+/-]{0,79}", "a card's name, such as 'RTX 3090'"),
    **dict.fromkeys(("sms", "threads_per_sm", "blocks_per_sm"), _COUNT),
    **dict.fromkeys(("clock_mhz", "memory_gb_per_s"), _RATE),
    **dict.fromkeys(("l2_bytes", "memory_bytes", "shared_per_sm"), _SIZE),
    "arch": (r"sm_([1-9][0-9]{1,2}[af]?|[A-Za-z]*)", "like sm_80 or sm_90a"),
    "mcpu": (r"[A-Za-z0-9][A-Za-z0-9_.+-]*", "a processor's name"),
    "keys": (r"[\w.-]+(,[\w.-]+)*", "names with commas between them"),
    "cores": _COUNT,
    "max_threads_per_block": _COUNT,
    "thread_warp_size": _COUNT,
    "max_shared_memory_per_block": ("[0-9]{1,12}", "a number of bytes"),
    "vtcm_capacity": ("[0-9]{1,12}", "a number of bytes"),
}


def read(description: str | Mapping[str, object], overrides: Mapping[str, object]) -> tuple[str, dict[str, str]]:
    """The kind and the checked options of `"cuda -arch=sm_80"`, or of a dictionary with a `kind` or its JSON."""
    name, given = _split(description)
    kind = "cpu" if name.lower() == "llvm" else name.lower()
    if kind not in OPTIONS:
        raise WorkbenchError(f"Unknown target {name!r:.80}. The known targets are {', '.join(OPTIONS)}.")
    known = (*OPTIONS[kind], "keys")
    options = {}
    for spelling, value in (*given.items(), *overrides.items()):
        option = str(spelling).replace("-", "_")
        option = _SYNONYMS.get(option, option)
        if option in _IGNORED or option.startswith("feature."):
            continue
        if option not in known:
            raise WorkbenchError(f"The {kind} target has no option {spelling!r:.80}. {did_you_mean(option, known)}")
        text = ",".join(map(str, value)) if isinstance(value, list | tuple) else as_text(value)
        pattern, expected = _FORMS[option]
        if not re.fullmatch(pattern, text):
            raise WorkbenchError(f"The target's {option} must be {expected}, not {text!r:.80}.")
        options[option] = text
    return kind, options


def as_text(value: object) -> str:
    """5.5 * 2**20 is a whole number of bytes, though Python makes it a float."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _split(description: str | Mapping[str, object]) -> tuple[str, Mapping[str, object]]:
    if not isinstance(description, str):
        kind = description.get("kind")
        if not isinstance(kind, str):
            raise WorkbenchError(f"A target's dictionary needs a 'kind' such as 'cuda': {description!r:.120}.")
        return kind, {option: value for option, value in description.items() if option != "kind"}
    unreadable = WorkbenchError(f"Cannot read the options in {description!r:.200}. Write them like 'cuda -arch=sm_80'.")
    if description.lstrip().startswith("{"):
        try:
            return _split(json.loads(description))
        except (ValueError, RecursionError):
            raise unreadable from None
    name, _, rest = " ".join(description.split()).partition(" ")
    # A card's name may have spaces, with or without quotes around it.
    rest = re.sub(
        r"(?<=-card)(?: ?= ?| )(.+?)(?= -|$)", lambda card: "=" + card[1].strip("'\"").replace(" ", "_"), rest
    )
    option = r"--?([a-z][a-z0-9_-]*)(?: ?= ?| (?!-))([^ =][^ ]*) ?"
    if not re.fullmatch(f"(?>{option})*", rest):
        raise unreadable
    return name, dict(re.findall(option, rest))
