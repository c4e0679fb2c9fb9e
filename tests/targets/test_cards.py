"""Cards by name and by their figures."""

import pickle

import pytest

import workbench as wb
from workbench.targets import devices
from workbench.targets.cards import CARDS


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch):
    monkeypatch.setattr(devices, "installed_gpu", lambda: None)


@pytest.mark.parametrize(
    "spelling",
    [
        {"kind": "cuda", "card": "rtx3090"},
        {"kind": "cuda", "card": "NVIDIA GeForce RTX 3090", "arch": "sm_86"},
        "cuda -card=RTX 3090",
        "cuda -card='RTX 3090' -arch=sm_86",
        'cuda --card "rtx-3090"',
    ],
)
def test_a_card_sets_the_architecture_and_the_figures(spelling):
    target = wb.Target(spelling)

    assert target == wb.Target("cuda", card="RTX 3090")
    assert (target.arch, target.card, target.sms, target.clock_mhz) == ("sm_86", "RTX 3090", 82, 1695)
    assert (target.gpu.memory_gb_per_s, target.gpu.l2_bytes, target.gpu.fp32_tflops) == (936, 6 << 20, 35.6)


def test_a_card_answers_to_the_name_that_its_driver_prints():
    printed = ("NVIDIA H100 80GB HBM3", "NVIDIA A100-PCIE-40GB", "Tesla T4")
    assert [wb.Target("cuda", card=name).card for name in printed] == ["H100", "A100 PCIe 40GB", "T4"]


@pytest.mark.parametrize("card", CARDS, ids=lambda card: card.name)
def test_each_cards_peak_rate_follows_from_its_sms_and_clock(card):
    lanes = 64 if card.capability <= 80 else 128
    target = wb.Target("cuda", card=card.name)

    assert target.gpu.fp32_tflops == pytest.approx(2 * lanes * card.sms * card.clock_mhz / 1e6, rel=0.03)
    assert wb.Target(str(target)) == pickle.loads(pickle.dumps(target)) == target


@pytest.mark.parametrize("name", [{}, {"card": "Mine 2"}])
def test_a_card_can_be_given_by_its_figures(name):
    target = wb.Target("cuda", arch="sm_86", sms=36, clock_mhz=847.5, memory_gb_per_s=600, l2_bytes=5.5 * 2**20, **name)
    (launch,) = wb.build(wb.autoschedule(wb.ops.matmul(256, 256, 256), target), target).report().launches

    assert launch.roofline.card == name.get("card", "custom sm_86")
    assert launch.roofline.gflops == pytest.approx(2 * 128 * 36 * 0.8475, rel=0.01)
    assert wb.Target(str(target)) == target and target.l2_bytes == 11 << 19


def test_the_rules_fill_the_card_that_is_named():
    def blocks(card):
        target = wb.Target("cuda", card=card)
        matmul, *_ = wb.build(wb.autoschedule(product, target), target).module.launches  # split-K adds another
        return matmul.grid[0]

    product = wb.ops.matmul(256, 256, 2048)
    assert 24 <= blocks("RTX 4060") < 142 <= blocks("L40S") + 14


def test_another_card_or_architecture_keeps_none_of_the_old_figures():
    start = wb.Target("cuda", card="RTX 3090", sms=40, max_threads_per_block=256)

    assert wb.Target(start, card="T4") == wb.Target("cuda", card="T4", max_threads_per_block=256)
    assert wb.Target(start, arch="sm_80") == wb.Target("cuda", arch="sm_80", max_threads_per_block=256)
    assert wb.Target(start, clock_mhz=1000).sms == 40
    assert str(start.without_card) == "cuda -arch=sm_86 -max_threads_per_block=256"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"card": "RTX 3091"}, "Unknown card 'RTX 3091'. The known cards are V100, T4, .*RTX 3090, .*H100"),
        ({"card": "T4", "arch": "sm_80"}, "The T4 is an sm_75, not an sm_80"),
        ({"card": "<b>"}, "a card's name"),
        ({"sms": 0}, "sms must be from 1"),
        ({"clock_mhz": float("nan")}, "clock_mhz must be a number"),
        ({"l2_bytes": 5.5}, "whole number of bytes"),
    ],
)
def test_a_bad_card_is_refused_with_the_cause(options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.Target("cuda", **options)


@pytest.mark.parametrize(("arch", "kb"), [(87, 163), (101, 227), (103, 227), (110, 227), (121, 99), (130, 48)])
def test_each_architecture_has_its_own_shared_memory(arch, kb):
    assert wb.Target("cuda", arch=f"sm_{arch}").gpu.shared_per_block == kb * 1024


def with_local_memory(kb):
    a = wb.placeholder((2, kb * 256), name="A")
    sch = wb.Schedule(wb.program([a], [wb.compute(a.shape, lambda i, j: a[i, j] * 2, name="B")]))
    sch.bind("i", "threadIdx.x")
    sch.compute_at(sch.cache_read("B", 0, "local"), "i")
    return sch


def test_local_memory_is_limited_to_what_a_launch_can_reserve():
    """An H100 holds 270,336 threads at once, and at 512 KB each that would be 132 GB."""
    assert wb.build(with_local_memory(256), "cuda -card=H100").module.launches[0].local_bytes == 256 * 1024
    for kb, card in ((512, "H100"), (400, "H100"), (256, "RTX 4060"), (512, "B200")):
        with pytest.raises(wb.BuildError, match="local memory in each thread"):
            wb.build(with_local_memory(kb), wb.Target("cuda", card=card))
