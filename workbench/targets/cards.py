"""Common GPUs by name, with the figures of their data sheets."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

MB, GB = 2**20, 2**30


@dataclass(frozen=True, slots=True)
class Card:
    """The clock is the boost clock. `tensor_tflops` is for dense float16 with float32 sums."""

    name: str
    capability: int
    sms: int
    clock_mhz: float
    memory_gb_per_s: float
    l2_bytes: int
    memory_bytes: int
    fp32_tflops: float
    tensor_tflops: float


# The first of each architecture stands for it where no card is named.
CARDS = (
    Card("V100", 70, 80, 1530, 900, 6 * MB, 16 * GB, 15.7, 125),
    Card("T4", 75, 40, 1590, 320, 4 * MB, 16 * GB, 8.1, 65),
    Card("RTX 2060", 75, 30, 1680, 336, 3 * MB, 6 * GB, 6.5, 25.8),
    Card("RTX 2080 Ti", 75, 68, 1545, 616, 11 * MB // 2, 11 * GB, 13.4, 53.8),
    Card("A100", 80, 108, 1410, 2039, 40 * MB, 80 * GB, 19.5, 312),
    Card("A100 SXM4 40GB", 80, 108, 1410, 1555, 40 * MB, 40 * GB, 19.5, 312),
    Card("A100 PCIe 40GB", 80, 108, 1410, 1555, 40 * MB, 40 * GB, 19.5, 312),
    Card("A30", 80, 56, 1440, 933, 24 * MB, 24 * GB, 10.3, 165),
    Card("A10", 86, 72, 1695, 600, 6 * MB, 24 * GB, 31.2, 125),
    Card("A40", 86, 84, 1740, 696, 6 * MB, 48 * GB, 37.4, 149.7),
    Card("RTX 3060", 86, 28, 1777, 360, 3 * MB, 12 * GB, 12.7, 25.5),
    Card("RTX 3070", 86, 46, 1725, 448, 4 * MB, 8 * GB, 20.3, 40.6),
    Card("RTX 3080", 86, 68, 1710, 760, 5 * MB, 10 * GB, 29.8, 59.5),
    Card("RTX 3090", 86, 82, 1695, 936, 6 * MB, 24 * GB, 35.6, 71),
    Card("RTX A4000", 86, 48, 1560, 448, 4 * MB, 16 * GB, 19.2, 76.7),
    Card("RTX A6000", 86, 84, 1800, 768, 6 * MB, 48 * GB, 38.7, 154.8),
    Card("Jetson AGX Orin", 87, 16, 1300, 204.8, 4 * MB, 64 * GB, 5.3, 42.6),
    Card("L40S", 89, 142, 2520, 864, 96 * MB, 48 * GB, 91.6, 362),
    Card("L4", 89, 58, 2040, 300, 48 * MB, 24 * GB, 30.3, 121),
    Card("RTX 4060", 89, 24, 2460, 272, 24 * MB, 8 * GB, 15.1, 30.2),
    Card("RTX 4070", 89, 46, 2475, 504, 36 * MB, 12 * GB, 29.1, 58.3),
    Card("RTX 4080", 89, 76, 2505, 717, 64 * MB, 16 * GB, 48.7, 97.5),
    Card("RTX 4090", 89, 128, 2520, 1008, 72 * MB, 24 * GB, 82.6, 165.2),
    Card("H100", 90, 132, 1980, 3350, 50 * MB, 80 * GB, 67.0, 989),
    Card("H100 PCIe", 90, 114, 1755, 2000, 50 * MB, 80 * GB, 51.2, 756),
    Card("H200", 90, 132, 1980, 4800, 60 * MB, 140 * GB, 67.0, 989),
    Card("B200", 100, 148, 1965, 8000, 126 * MB, 180 * GB, 75.0, 2250),
    Card("B300", 103, 148, 2032, 8000, 126 * MB, 268 * GB, 75.0, 2250),
    Card("Jetson Thor", 110, 20, 1575, 273, 32 * MB, 128 * GB, 8.1, 258),
    Card("RTX 5090", 120, 170, 2407, 1792, 96 * MB, 32 * GB, 104.8, 209.5),
    Card("RTX 5070", 120, 48, 2512, 672, 48 * MB, 12 * GB, 30.9, 61.7),
    Card("RTX 5080", 120, 84, 2617, 960, 64 * MB, 16 * GB, 56.3, 112.6),
    Card("RTX PRO 6000", 120, 188, 2617, 1792, 128 * MB, 96 * GB, 126.0, 503.8),
    Card("GB10", 121, 48, 2418, 273, 24 * MB, 128 * GB, 29.7, 119),
)


def short_name(name: str) -> str:
    """Without the maker's words: NVIDIA GeForce RTX 4060 is RTX 4060."""
    words = re.sub(r"[^A-Za-z0-9.]+", " ", name).split()
    return " ".join(word for word in words if word.lower() not in ("nvidia", "geforce", "tesla")) or "GPU"


def _spelling(name: str) -> str:
    return short_name(name).replace(" ", "").lower()


_BY_SPELLING = {_spelling(card.name): card for card in CARDS}
_DRIVERS_NAMES = {"V100-SXM2-16GB": "V100", "A100-SXM4-80GB": "A100", "H100 80GB HBM3": "H100", "Thor": "Jetson Thor"}
_BY_SPELLING |= {_spelling(alias): _BY_SPELLING[_spelling(name)] for alias, name in _DRIVERS_NAMES.items()}


def card_named(name: str) -> Card | None:
    """Case, spaces, hyphens and the maker's name do not matter."""
    return _BY_SPELLING.get(_spelling(name))


def typical_card(capability: int) -> Card:
    """An architecture that has none borrows the figures of the nearest older one."""
    wanted = 110 if capability == 101 else capability  # CUDA 12 and 13 number one chip differently
    nearest = max((card.capability for card in CARDS if card.capability <= wanted), default=CARDS[0].capability)
    card = next(card for card in CARDS if card.capability == nearest)
    return replace(card, capability=capability, name=card.name if nearest == wanted else f"sm_{capability}")


def likest_card(name: str | None, capability: int) -> Card:
    """The card of that name, or else one with the same kind of SM. GeForce cards sum in float32 at half the rate."""
    listed = card_named(name or "")
    if listed and listed.capability == capability:
        return listed
    if is_geforce(name or ""):
        for card in CARDS:
            if card.capability == capability and is_geforce(card.name):
                return card
    return typical_card(capability)


def is_geforce(name: str) -> bool:
    return bool(re.match(r"RTX \d0[5-9]0\b", name))
