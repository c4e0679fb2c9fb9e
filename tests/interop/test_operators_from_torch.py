"""Each family of PyTorch's operators, against PyTorch. One model returns many results, since exporting is slow."""

from functools import partial

import pytest

import workbench as wb
from support.pytorch import assert_imports, assert_matches, randomized, torch

nn, F = torch.nn, torch.nn.functional
attention = F.scaled_dot_product_attention


class Each(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def forward(self, x):
        return [layer(x) for layer in self.layers]


def activations(x):
    functions = (
        "relu relu6 gelu silu mish elu selu celu softplus softsign logsigmoid hardsigmoid hardswish hardtanh "
        "leaky_relu tanh sigmoid glu tanhshrink hardshrink softshrink normalize"
    )
    x = x * 4
    return [
        *(getattr(F, name)(x) for name in functions.split()),
        *(F.gelu(x, approximate="tanh"), F.elu(x, 0.3), F.celu(x, 2), F.softplus(x, 2, 3), F.threshold(x, 0.5, -2)),
        *(F.hardtanh(x, -0.5, 2), F.leaky_relu(x, 0.2), F.prelu(x, x[0, :, 0]), F.dropout(x, 0.5, training=False)),
    ]


def arithmetic(x, y):
    functions = "neg abs sign floor ceil trunc round exp expm1 sin cos tanh erf square reciprocal"
    of_positives = "sqrt rsqrt log log2 log10 log1p exp2 tan"
    size = x.abs().clamp(0.1, 1.3)
    return [
        *(getattr(torch, name)(x * 3) for name in functions.split()),
        *(getattr(torch, name)(size) for name in of_positives.split()),
        *(x + y, x - y, 2 - x, x * y, x / y, 1 / y, torch.add(x, y, alpha=3), x**3, size**y, 2**x, size**-0.5),
        *(torch.maximum(x, y), torch.min(x, y), x.clamp(min=y), x.clamp(max=0.2), torch.expm1(x * 1e-6), x % 0.7),
        *(torch.log1p(x * 1e-9), torch.where(x > y, x, 0.0), x.masked_fill(y < 0, float("-inf")), x.double() + y),
        *((x > 0) & ~(y > 0), (x > 0) | (y <= 0), torch.logical_not(x.relu()), (x > 0).float(), x.log().isnan()),
        *(torch.lerp(x, y, 0.3), torch.addcmul(x, x, y, value=2), x.half(), (x * 5).to(torch.int32)),
    ]


def integers(a, b):
    trunc = torch.div(a, b, rounding_mode="trunc")
    return a + b, a * 2, a // b, a % b, trunc, a / b, a * 0.5, a & 3, a >> 1, a == b, a.sum(0), (a > 0).sum(), a.abs()


def small_integers(u):
    return u.any(1), u.all(1), u.any(dim=()), u == -1, u > 300, u + 300


def reductions(x):
    return [
        *(x.sum(), x.sum((0, -1), keepdim=True), x.mean(1), x.mean(), x.amax((1, 2)), x.amin(0), x.max(), x.min()),
        *(x.max(1).values, x.min(-1, True)[0], x.var(1), x.std((0, 2), unbiased=False), *torch.var_mean(x, -1)),
        *(x.argmax(1), x.mT.argmin(), *x.max(2, True), x.mT.cumsum(1), (x > 0).cumsum(-1)),
        *(x.norm(dim=1), x.norm(1, 2), x.norm(float("inf")), (x > 1).any(1), (x > -1).all(2), x.logsumexp(1)),
        *(x.softmax(-1), x.softmax(0), (x * 50).log_softmax(1), x.softmax(1, dtype=torch.float64), (x + 300).var(2)),
    ]


def shapes(x):
    written = x.clone()
    written[:, 1] = 7
    written[0, :, 1::2] *= 2
    written[x < -1] = 0
    written[:, x[0, :, 0] > 1] = 3
    return [
        *(x, x, x.reshape(6, -1), x.permute(2, 0, 1).flatten(), x.transpose(0, 1).reshape(4, 2, 3, 3), x[0].T, x.mT),
        *(
            x[1],
            x[:, -1],
            x[..., 1:5:2],
            x[:, -3:],
            x[None, :, None].squeeze(0),
            x[:, :1].expand(2, 2, 5, 6),
            x[1, 2, 3],
        ),
        *(
            *x.split([1, 5], -1),
            *x.chunk(4, 1),
            *x.unbind(0),
            x.narrow(1, 2, 3),
            x.flip(0, 2),
            x.roll(2, 1),
            x.roll(-5),
        ),
        *(torch.cat([x, x[:, :2] * 2, x[:, :0]], 1), torch.stack([x, -x], -1), x.repeat(2, 1, 2, 1), written),
        *(x.repeat_interleave(2, 1), x.diagonal(1, 1, 2), x.unfold(2, 3, 2), x.movedim(0, 2), x.tril(1), x.triu()),
        *(F.pad(x, (1, 2, -1, 3), value=2.0), F.pad(x, (2, 1), "reflect"), F.pad(x, (1, 2, 2, 0), "replicate")),
        *(F.pad(x, (2, 3), "circular"), F.pixel_shuffle(x.view(1, 8, 3, 3), 2), x + torch.arange(6), x @ torch.eye(6)),
        *(
            x + torch.arange(0.5, 3.5, 0.5),
            x * torch.tensor([1.0, 2, 3, 4, 5, 6]),
            torch.full_like(x, 3),
            x.new_ones(2),
        ),
    ]


def contractions(a, b, v):
    return [
        *(a @ b, a[0, 0] @ b[0], a @ v, v @ b, v @ v, a @ b[0], a[0, 0] @ b, a[:, :1] @ b, torch.bmm(a[0], b)),
        *(a.transpose(0, 2) @ b[0], F.linear(a, b[0].T, b[0, 0]), F.linear(v, b[0].T), torch.outer(v, v)),
        *(torch.addmm(b[0, 0], a[0, 0], b[0], beta=2, alpha=0.5), torch.baddbmm(b[:, :1], a[0], b)),
        *(torch.einsum("bhik,hkj->bjhi", a, b), torch.einsum("...ik,...kj", a, b), torch.einsum("...k,k->", a, v)),
        *(torch.einsum("ii->i", b[0, :4, :4]), torch.einsum("hkj,k,bhik->bi", b, v, a), torch.tensordot(a, b[0], 1)),
    ]


def attentions(q, k, v, mask):
    bias = torch.zeros(mask.shape).masked_fill(~mask, float("-inf")) + q[0, 0, :, :1]
    causal = torch.ones(5, 7, dtype=torch.bool).tril()
    by_hand = (q @ k.mT / 8**0.5).masked_fill(~causal, float("-inf")).softmax(-1) @ v
    return [
        *(attention(q, k, v), attention(q, k, v, is_causal=True, scale=0.2), attention(q, k, v, mask), by_hand),
        *(attention(q, k, v, bias), attention(q, k, v[..., :3], is_causal=True), attention(q[0], k[0], v[0], causal)),
        *(attention(q, k[:, :2], v[:, :2], enable_gqa=True), attention(q, k[:, :2], v[:, :2], mask, enable_gqa=True)),
        attention(q, k[:1, :1], v[:1, :1]),
    ]


def gathers(x, ids):
    return [
        *(F.embedding(ids, x[0]), F.embedding(ids.int(), x[0].T, padding_idx=1), x.index_select(2, ids[0]), x[:, ids]),
        *(x[:, ids - 5], x[ids % 2, :, ids], x[:, ids, ids[0]], x[0].gather(1, ids), x[:, [2, 0]]),
        *(F.interpolate(x[None], scale_factor=2), F.interpolate(x[None], (7, 4), mode="bilinear")),
        *(F.interpolate(x, scale_factor=1.7), F.interpolate(x, 9, mode="linear", align_corners=True)),
    ]


def random(*shape):
    return torch.randn(shape)


def mask_with_a_hidden_row():
    mask = random(2, 1, 5, 7) > -0.5
    mask[1, 0, 2] = False
    return mask


FAMILIES = {
    "activations": lambda: (activations, random(2, 3, 10)),
    "arithmetic": lambda: (arithmetic, random(2, 3, 5), random(3, 1)),
    "integers": lambda: (integers, torch.arange(-6, 6).view(3, 4), torch.tensor([-3, 2, 5, -1], dtype=torch.int32)),
    "bytes": lambda: (small_integers, torch.tensor([[3, 200, 255], [0, 0, 5], [0, 0, 0]], dtype=torch.uint8)),
    "reductions": lambda: (reductions, random(3, 4, 20)),
    "shapes": lambda: (shapes, random(2, 6, 6)),
    "contractions": lambda: (contractions, random(2, 3, 4, 5), random(3, 5, 6), random(5)),
    "attention": lambda: (
        attentions,
        random(2, 4, 5, 8),
        random(2, 4, 7, 8),
        random(2, 4, 7, 8),
        mask_with_a_hidden_row(),
    ),
    "gathers": lambda: (gathers, random(2, 5, 6), torch.randint(5, (3, 4))),
    "conv2d": lambda: (
        Each(
            nn.Conv2d(4, 6, 3),
            nn.Conv2d(4, 6, (3, 2), (2, 1), (0, 2), bias=False),
            nn.Conv2d(4, 6, 4, padding="same", groups=2),
            nn.Conv2d(4, 4, 3, padding=2, dilation=2, groups=4),
            nn.Conv2d(4, 8, 3, 2, padding=1, groups=4, padding_mode="reflect"),
            nn.Conv2d(4, 2, 1, padding="valid"),
            nn.ConvTranspose2d(4, 6, 4, 2, 1),
            nn.ConvTranspose2d(4, 6, (3, 2), (3, 2), (2, 3), (2, 1), groups=2, dilation=(1, 2)),
        ),
        random(2, 4, 7, 8),
    ),
    "unbatched": lambda: (Each(nn.Conv2d(4, 6, 3), nn.MaxPool2d(2), nn.ConvTranspose2d(4, 2, 2, 2)), random(4, 7, 8)),
    "one dimension": lambda: (
        Each(
            nn.Conv1d(4, 6, 3, 2, 1),
            nn.Conv1d(4, 4, 4, padding="same", groups=4),
            nn.ConvTranspose1d(4, 6, 3, 2, 1, 1, groups=2),
            nn.MaxPool1d(3, 2, 1),
            nn.AvgPool1d(4, 3, 1, ceil_mode=True),
            nn.AdaptiveAvgPool1d(4),
            nn.BatchNorm1d(4),
        ),
        random(2, 4, 11),
    ),
    "three dimensions": lambda: (
        Each(
            nn.Conv3d(4, 6, (2, 3, 3), (1, 2, 1), 1, groups=2),
            nn.ConvTranspose3d(4, 2, 2, 2),
            nn.MaxPool3d(2),
            nn.AvgPool3d(2, 1),
            nn.BatchNorm3d(4),
        ),
        random(2, 4, 3, 5, 4),
    ),
    "pooling": lambda: (
        Each(
            nn.MaxPool2d(3, 2, 1),
            nn.MaxPool2d((2, 3), ceil_mode=True),
            nn.MaxPool2d(3, 1, 1, dilation=2),
            nn.AvgPool2d(2),
            nn.AvgPool2d(3, 2, 1, ceil_mode=True),
            nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False),
            nn.AvgPool2d(3, divisor_override=2),
            nn.AdaptiveAvgPool2d(1),
            nn.AdaptiveAvgPool2d((3, None)),
            nn.AdaptiveAvgPool2d((9, 5)),
            nn.AdaptiveMaxPool2d((4, 3)),
        ),
        random(2, 3, 7, 8) - 3,
    ),
    "norms": lambda: (
        Each(
            nn.BatchNorm2d(6, eps=0.1),
            nn.BatchNorm2d(6, affine=False),
            nn.BatchNorm2d(6, track_running_stats=False),
            nn.LayerNorm(5),
            nn.LayerNorm((4, 5), eps=0.1, elementwise_affine=False),
            nn.LayerNorm(5, bias=False),
            nn.GroupNorm(2, 6),
            nn.Sequential(nn.Conv2d(6, 6, 1), nn.GroupNorm(3, 6, affine=False)),
            nn.InstanceNorm2d(6, affine=True),
            nn.InstanceNorm2d(6, track_running_stats=True),
            nn.RMSNorm(5),
            nn.RMSNorm((4, 5), eps=0.1, elementwise_affine=False),
        ),
        random(2, 6, 4, 5) + 2,
    ),
}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_of_operators_gives_pytorchs_results(family):
    torch.manual_seed(0)
    model, *examples = FAMILIES[family]()
    if isinstance(model, nn.Module):
        randomized(model)

    kernel = assert_imports(model, *examples)

    assert_matches(partial(wb.evaluate, kernel.reference), model, *examples)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64], ids=str)
def test_other_float_types_keep_their_type_and_their_accuracy(dtype):
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.SiLU(), nn.AvgPool2d(2), nn.Flatten(2), nn.Linear(9, 16)]
    encoder = nn.TransformerEncoderLayer(16, 2, 32, activation="gelu", batch_first=True)
    model = randomized(nn.Sequential(*layers, encoder, nn.Softmax(-1))).to(dtype)

    assert_imports(model, random(2, 3, 8, 8).to(dtype))


def test_a_long_sum_of_halves_is_not_rounded_on_the_way():
    assert_imports(lambda x: (x.sum(1), x.mean(1), F.avg_pool1d(x, 5000)), torch.ones(2, 5000, dtype=torch.bfloat16))
