"""`wb.from_torch`: names, weights, refusals, Winograd, and whole networks."""

import inspect
import pickle
import re
from collections import OrderedDict
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from support.pytorch import assert_imports, assert_matches, randomized, torch
from workbench.frontend.expressions.inclusion import with_replacement
from workbench.interop.models import models
from workbench.ir.definitions import inclusions

nn, F = torch.nn, torch.nn.functional
networks = pytest.importorskip("benchmarks.models")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def perceptron():
    layers = {"fc1": nn.Linear(8, 16), "norm": nn.BatchNorm1d(16), "act": nn.GELU(), "fc2": nn.Linear(16, 4, False)}
    return randomized(nn.Sequential(OrderedDict(layers)))


def stages(program):
    return [site.block.name for site in program.sites]


def test_inputs_and_stages_have_the_models_names_and_weights_are_constant():
    model = perceptron()

    program = wb.from_torch(model, torch.randn(3, 8))

    first, *others = program.inputs
    assert (first.name, first.constant) == ("input", False) and all(buffer.constant for buffer in others)
    assert {buffer.name for buffer in others} == set(model.state_dict()) - {"norm.num_batches_tracked"}
    assert all(np.array_equal(values, model.state_dict()[name]) for name, values in program.weights.items())
    assert stages(program) == ["norm.scale", "norm.shift", "fc1", "fc1.result", "norm", "act", "fc2"]


def test_weights_are_snapshots_that_survive_scheduling_pickling_and_another_batch_size():
    model, x = perceptron(), torch.randn(5, 8)
    expected = model(x).detach().numpy()
    program = wb.from_torch(model, x[:3])
    with torch.no_grad():
        model.fc1.weight.zero_()
    model.act = nn.Tanh()
    model.train()

    sch = pickle.loads(pickle.dumps(wb.autoschedule(program, "cpu")))
    kernel = wb.build(sch, "cpu")
    resized = models[program].resized([(5, 8)])

    assert [buffer.name for buffer in kernel.inputs] == ["input"] and kernel.check().ok
    np.testing.assert_allclose(kernel(x[:3].numpy()), expected[:3], atol=1e-5)
    np.testing.assert_allclose(wb.evaluate(resized, x.numpy()), expected, atol=1e-5)
    assert stages(resized) == stages(program)


def operator_of(model, *examples):
    return wb.build(wb.from_torch(model, *examples), "cpu").as_torch()


def test_tensors_that_a_model_makes_to_suit_the_batch_are_made_again_for_another():
    def model(x):
        return x / torch.tensor([len(x), 1.0]) + torch.tensor(list(range(len(x))))[:, None]

    op, x = operator_of(model, torch.randn(3, 2)), torch.randn(5, 2)
    op(x[:3])

    torch.testing.assert_close(op(x), model(x))


@pytest.mark.parametrize("make", [float, lambda value: torch.tensor([value])], ids=["number", "tensor"])
def test_another_batch_size_is_refused_once_a_variable_of_the_model_has_changed(make):
    factor = make(2.0)
    op = operator_of(lambda x: x * factor, torch.randn(3))
    factor = make(3.0)

    assert op(torch.ones(3)).tolist() == [2] * 3
    with pytest.raises(wb.WorkbenchError, match="no longer computes"):
        op(torch.ones(4))


@pytest.mark.parametrize("is_inference", [False, True])
def test_another_batch_size_ignores_a_later_conversion_of_the_model(is_inference):
    with torch.inference_mode(is_inference):
        model, x = nn.Linear(2, 3), torch.randn(5, 2)
        op, expected = operator_of(model, x[:3]), model(x)
        model.double()

        torch.testing.assert_close(op(x), expected)


class Caching(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.positions = nn.Linear(2, 2), {}

    def forward(self, x):
        return self.layer(x) + self.positions.setdefault(len(x), torch.arange(len(x))[:, None])

    def doubled(self, x):
        return self(x) * 2


@pytest.mark.filterwarnings("ignore:The tensor attribute")
@pytest.mark.parametrize("is_method", [False, True])
def test_a_model_that_caches_is_left_as_it_was_and_takes_another_batch_size(is_method):
    model, x = Caching(), torch.randn(5, 2)
    function = model.doubled if is_method else model
    op = operator_of(function, x[:3])

    results = [op(x[:size]) for size in (3, 4, 5)]

    assert not model.positions and "layer.weight" in wb.from_torch(function, x).weights
    torch.testing.assert_close(results, [function(x[:size]) for size in (3, 4, 5)])


def test_layers_that_are_called_through_a_closure_keep_their_names():
    model, x = perceptron(), torch.randn(5, 8)
    forward = model.forward
    model.forward = lambda x: forward(x) + 1

    assert "fc1.weight" in wb.from_torch(model, x).weights
    torch.testing.assert_close(operator_of(model, x[:3])(x), model(x))


def test_a_dicts_keys_may_come_in_any_order():
    a, b = torch.randn(2, 3)
    op = operator_of(lambda batch: batch["a"] - batch["b"], {"a": a, "b": b})

    torch.testing.assert_close(op({"b": b, "a": a}), a - b)


def test_bind_replaces_a_weight_and_runs_its_setup_again():
    model, x = perceptron(), torch.randn(3, 8)
    kernel = assert_imports(model, x)
    before = kernel(x.numpy())
    model.norm.running_var *= 3

    assert_matches(kernel.bind(**{"norm.running_var": model.norm.running_var.numpy()}), model, x)
    assert np.array_equal(kernel(x.numpy()), before)


def test_saving_says_that_the_weights_stay_behind_and_its_advice_works(tmp_path):
    model, x = perceptron(), torch.randn(3, 8)
    program = wb.from_torch(model, x)

    with pytest.warns(UserWarning, match=r"not the values of the weights.*bind\(\*\*program.weights\)"):
        wb.autoschedule(program, "cpu").save(tmp_path / "model.json")

    assert_matches(wb.build(wb.load(tmp_path / "model.json"), "cpu").bind(**program.weights), model, x)


def test_nested_arguments_and_results_keep_their_structure():
    table = torch.randn(4)

    def function(pair, options, power):
        return {"sum": pair[0] + pair[1] * table, "rest": (None, options["mask"] & (pair[0] ** power > 1))}

    x = torch.randn(4)
    examples = ([x, x], {"mask": torch.tensor([True, True, False, True])}, 2)

    program = assert_imports(function, *examples).reference

    model = models[program]
    assert [buffer.name for buffer in program.inputs[:3]] == ["pair.0", "pair.1", "options.mask"]
    assert model.unflatten(["a", "b"]) == {"sum": "a", "rest": (None, "b")} and len(model.flatten(examples)) == 3
    np.testing.assert_allclose(wb.evaluate(program, x.numpy(), 0 * x.numpy(), np.ones(4, "uint8"))[0], x)
    with pytest.raises(wb.WorkbenchError, match="The argument 2 is part of the program"):
        model.flatten((*examples[:2], 3))


def test_a_modules_method_keeps_the_layers_names():
    assert "fc1.weight" in wb.from_torch(perceptron().forward, torch.randn(3, 8)).weights


def test_an_index_out_of_range_is_an_error_at_the_call():
    kernel = assert_imports(nn.Embedding(10, 4), torch.tensor([[1, 9], [0, 3]]))

    with pytest.raises(wb.WorkbenchError, match="10"):
        kernel(np.array([[1, 10], [0, 3]]))


def spectrum(x):
    return torch.fft.rfft(x).abs()


class Sorting(nn.Module):
    def forward(self, x):
        return x.sort().values


def test_an_operator_that_is_not_covered_is_named_with_the_users_line():
    line = inspect.getsourcelines(spectrum)[1] + 1
    with pytest.raises(wb.WorkbenchError, match=rf"(?s)aten.fft_rfft.*line {line} of {__file__}: return torch.fft"):
        wb.from_torch(lambda x: spectrum(x + 1) * 2, torch.randn(8))
    with pytest.raises(wb.WorkbenchError, match=r"(?s)aten.sort.default in 1 \(Sorting\).*return x.sort\(\).values"):
        wb.from_torch(nn.Sequential(nn.ReLU(), Sorting()), torch.randn(8))


REFUSED = {
    "batch norm in training": (lambda: nn.Sequential(nn.BatchNorm1d(4)), r"batch_norm.*training mode.*model.eval\(\)"),
    "dropout in training": (nn.Dropout, r"dropout.*training mode.*model.eval\(\)"),
    "attention's dropout": (lambda: lambda x: F.scaled_dot_product_attention(x, x, x, dropout_p=0.1), "Dropout"),
    "random numbers": (lambda: lambda x: x + torch.randn_like(x), "randn_like"),
    "a branch on data": (lambda: lambda x: x if x.sum() > 0 else -x, r"(?s)cannot capture.*x.sum\(\) > 0"),
    "a shape from data": (lambda: lambda x: x[x > 0], r"(?s)aten.index.*depends on data.*x\[x > 0\]"),
    "a changed input": (lambda: lambda x: x.relu_(), r"(?s)aten.relu_.*changes x in place.*x.relu_\(\)"),
    "an empty result": (lambda: lambda x: x[:0], r"(?s)aten.slice.*is empty.*x\[:0\]"),
    "pooling's indices": (lambda: nn.MaxPool1d(2, return_indices=True), "also uses its indices"),
    "reinterpreted bits": (lambda: lambda x: x.view(torch.int32), "aten.view.dtype"),
    "no weights yet": (lambda: nn.Linear(4, 4, device="meta"), "meta"),
    "a class": (lambda: nn.ReLU, "needs a torch.nn.Module or a function"),
    "too few examples": (lambda: lambda x, y: x + y, "do not fit.*'y'"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_a_program_cannot_mean_is_refused(case):
    make, message = REFUSED[case]
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.from_torch(make(), torch.randn(4, 4))


def test_an_example_of_another_kind_is_refused_by_name():
    with pytest.raises(wb.WorkbenchError, match=r"example input must be a tensor.*torch.from_numpy"):
        wb.from_torch(nn.ReLU(), np.ones(3))
    with pytest.raises(wb.WorkbenchError, match=r"input has the type torch.complex64"):
        wb.from_torch(nn.ReLU(), torch.ones(3, dtype=torch.complex64))


def convolutions():
    inner = nn.Sequential(OrderedDict(a=nn.Conv2d(8, 8, 3, padding=1), b=nn.Conv2d(8, 8, 3, groups=2)))
    layers = {"wide": nn.Conv2d(3, 8, 5), "inner": inner, "down": nn.Conv2d(8, 8, 3, 2), "last": nn.Conv2d(8, 4, 3)}
    return nn.Sequential(OrderedDict(layers)), torch.randn(2, 3, 15, 14)


def tiles_of(program):
    shapes = {buffer.name: buffer.shape for buffer in program.buffers}
    return {name.removesuffix(".A"): shape[1] for name, shape in shapes.items() if name.endswith(".A")}


def test_a_tile_is_for_every_suitable_convolution_or_for_those_named():
    model, x = convolutions()
    by_name = {"inner": 3, "inner.b": None, "wide": 2, "down": 2}

    assert tiles_of(wb.from_torch(model, x, winograd=4)) == {"inner.a": 4, "inner.b": 4, "last": 4}
    assert tiles_of(assert_imports(model, x, winograd=by_name).reference) == {"inner.a": 3, "wide": 2, "down": 2}


@pytest.mark.parametrize("channels_last", [True, False])
def test_the_users_points_are_those_of_the_program(channels_last):
    points = [0, 3, "-1/2"]
    layer, x = nn.Conv2d(4, 6, 3, padding=1), torch.randn(1, 4, 5, 6)

    program = assert_imports(layer, x, winograd=2, points=points, channels_last=channels_last).reference

    (table,) = (site.block.value.table for site in program.sites if site.block.name == "conv2d.A")
    assert np.allclose(table.values, np.array(wb.winograd.matrices(2, 3, points).A, float).ravel())


def test_another_algorithm_in_a_layers_place_keeps_its_names_and_its_weights():
    layer, x = nn.Conv2d(4, 6, 3, padding=1), torch.randn(1, 4, 5, 6)
    program = wb.from_torch(layer, x, winograd=2)

    other = with_replacement(program, *inclusions[program], wb.ops.conv2d_winograd(1, 5, 6, 4, 6, tile=3))

    assert tiles_of(other) == {"conv2d": 3} and sorted(stages(other)) == sorted(stages(program))
    assert_matches(partial(wb.evaluate, other), layer, x)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"winograd": {"iner": 2}}, "no convolution in 'iner'.*inner"),
        ({"points": [0, 1, -1]}, "Give its tile too"),
        ({"winograd": 4, "points": [0, 1, -1]}, r"aten.conv2d.default in inner.a.*points"),
        ({"winograd": 0}, "tile"),
    ],
)
def test_winograd_options_that_cannot_be_followed_are_refused(options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.from_torch(*convolutions(), **options)


def test_a_tile_that_suits_no_layer_is_refused():
    with pytest.raises(wb.WorkbenchError, match="No convolution in the model was taken"):
        wb.from_torch(nn.Sequential(nn.Conv2d(3, 4, 1)), torch.randn(1, 3, 4, 4), winograd=2)


def test_residual_blocks_have_a_launch_for_each_convolution_and_none_for_what_follows_it():
    blocks = randomized(nn.Sequential(networks.BasicBlock(16, 32, 2), networks.BasicBlock(32, 32, 1)))

    kernel = assert_imports(blocks, torch.randn(2, 16, 16, 16), winograd={"0": 2})

    names = [launch.name for launch in kernel.module.launches if not launch.setup]
    assert len([name for name in names if not name.endswith("_data")]) == 5  # the input is made channels-last first


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_a_transformer_block_matches_and_never_stores_its_scores(target):
    kernel = assert_imports(randomized(networks.TransformerBlock(64, 2)), torch.randn(2, 48, 64), target=target)

    assert target == "cuda" or (2, 2, 48, 48) not in [array.shape for array in kernel.module.arrays]


def test_a_residual_block_runs_on_the_emulator():
    assert_imports(randomized(networks.BasicBlock(8, 16, 2)), torch.randn(1, 8, 8, 8), target="cuda", winograd=2)


def test_pytorchs_own_transformer_layers_take_their_masks():
    decoder = randomized(nn.TransformerDecoderLayer(16, 2, 32, norm_first=True))
    attention = randomized(nn.MultiheadAttention(16, 4, batch_first=True, kdim=16, vdim=16))
    causal = nn.Transformer.generate_square_subsequent_mask(5)

    def model(x, memory, padding):
        y = decoder(x, memory, tgt_mask=causal, memory_key_padding_mask=padding).transpose(0, 1)
        return attention(y, y, y)

    assert_imports(model, torch.randn(5, 2, 16), torch.randn(7, 2, 16), torch.arange(7) > torch.tensor([[4], [6]]))


def test_the_manuals_example_runs():
    page = (Path(__file__).parents[2] / "docs/pytorch.md").read_text(encoding="utf-8")
    names = {}

    exec(re.search(r"## From PyTorch.*?```python\n(.*?)```", page, re.DOTALL)[1], names)

    assert list(names["program"].weights)[:3] == ["conv.weight", "conv.bias", "norm.weight"]
