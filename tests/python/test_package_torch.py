"""The custom ops of contraflow.torch."""

import subprocess
import sys

import contraflow as cf
import contraflow.torch as ours
import op_formulas as formulas
import pytest
import torch
from op_formulas import assert_near
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

L = "length"
TARGETS = torch.tensor([[3, -100, 0, 4, 4, 1, 2], [1, 1, -100, -100, 0, 2, 3]])
MASK = torch.arange(2 * 7 * 9).view(2, 7, 9) % 11 > 3
MASK[0, 2] = False
PACKED = torch.tensor([[0, 3], [3, 4], [7, 7]])
X, HEADS, KV_HEADS, GATES = (2, L, 12), (2, L, 4, 3), (2, L, 2, 3), (2, L, 4)


def attention_case(keys=(2, 9, 2, 3), **options):
    def call(function, q, k, v):
        mask = {"mask": MASK[:, : q.shape[1]]} if "mask" in options else {}
        return function(q, k, v, **options | mask)

    return (
        [HEADS, keys, (*keys[:3], 5)],
        lambda *x: call(ours.attention, *x),
        lambda *x: call(formulas.attention, *x),
    )


def packed_case(shapes, op, formula):
    def apart(*inputs):
        parts = [
            formula(*(x.flatten(0, 1)[None, first : first + n] for x in inputs))
            for first, n in PACKED
        ]
        return torch.cat(parts, 1).view(2, 7, *parts[0].shape[2:])

    return shapes, lambda *x: op(*x, segments=PACKED if x[0].shape[1] else PACKED[:0]), apart


def decaying(rule):
    return lambda q, k, v, g, b, **options: rule(q, k, v, -g.abs(), b.sigmoid(), **options)


def head_case(**options):
    def formula(x, w):
        logits = formulas.capped(x @ w.T, options.get("softcap")).flatten(0, 1)
        return functional.cross_entropy(logits, TARGETS.flatten(), reduction=options["reduction"])

    return (
        [X, (5, 12)],
        lambda x, w: ours.head_loss(x, w, TARGETS[:, : x.shape[1]], **options),
        formula,
    )


def lora_case(precision="f32", dropout=0.0):
    return (
        [X, (5, 12), (5,), (3, 12), (5, 3)],
        lambda x, w, bias, a, b: ours.linear(
            x, w, bias, precision=precision, adapter=ours.Adapter(a, b, 0.5, dropout)
        ),
        lambda x, w, bias, a, b: x @ (w + 0.5 * b @ a).T + bias,
    )


DELTA = (
    [KV_HEADS, KV_HEADS, HEADS, GATES, GATES],
    decaying(ours.gated_delta_rule),
    decaying(formulas.gated_delta_rule),
)
# The shapes of the inputs, our op and its formula.
CASES = {
    "linear": ([X, (5, 12)], ours.linear, functional.linear),
    "linear with an adapter": lora_case(),
    "linear in bf16": lora_case("bf16"),
    "linear in int8": lora_case("int8"),
    "rms_norm": (
        [X, (12,)],
        lambda x, w: ours.rms_norm(x, w, 0.1, unit_offset=True),
        lambda x, w: functional.rms_norm(x, (12,), 1 + w, 0.1),
    ),
    "layer_norm": (
        [X, (12,), (12,)],
        ours.layer_norm,
        lambda x, w, b: functional.layer_norm(x, (12,), w, b),
    ),
    "activate": ([X], lambda x: ours.activate(x, "gelu_erf"), functional.gelu),
    "gated_activate": ([X, X], ours.gated_activate, lambda a, b: functional.silu(a) * b),
    "head_loss": head_case(reduction="sum"),
    "head_loss, capped": head_case(reduction="mean", softcap=2.0),
    "attention": attention_case(KV_HEADS),
    "attention, local": attention_case(window=3, softcap=2.0, scale=0.8),
    "attention, masked": attention_case(causal=False, mask=True),
    "attention, packed": packed_case(
        [HEADS, KV_HEADS, KV_HEADS], ours.attention, formulas.attention
    ),
    "gated_delta_rule": DELTA,
    "gated_delta_rule, packed": packed_case(*DELTA),
}
RANDOM_CASES = {
    "linear": lora_case(dropout=0.4),
    "attention": ([HEADS] * 3, lambda *x: ours.attention(*x, dropout=0.4), None),
}
LAYOUTS = {
    "contiguous": torch.randn,
    "transposed": lambda shape: torch.randn(shape[::-1]).permute(*reversed(range(len(shape)))),
    "sliced": lambda shape: torch.randn(*shape[:-1], 2 * shape[-1] + 1)[..., 1 : 1 + shape[-1]],
    "stepped": lambda shape: torch.randn(*shape[:-1], 2 * shape[-1])[..., ::2],
    "expanded": lambda shape: torch.randn(shape[1:] if len(shape) > 2 else shape).expand(shape),
    "empty": torch.randn,
}


def inputs_of(shapes, layout="contiguous"):
    torch.manual_seed(0)
    length = 0 if layout == "empty" else 7
    return [
        LAYOUTS[layout]([length if n == L else n for n in shape]).requires_grad_()
        for shape in shapes
    ]


def result_and_gradients(op, inputs):
    y = op(*inputs)
    dy = torch.arange(1.0, 1 + y.numel()).sin().view_as(y).to(y.dtype)
    return y, *torch.autograd.grad(y, [x for x in inputs if x.requires_grad], dy)


@pytest.mark.parametrize("layout", [name for name in LAYOUTS if name != "empty"])
@pytest.mark.parametrize("name", CASES)
def test_an_op_follows_its_formula(name, layout):
    shapes, op, formula = CASES[name]
    inputs = inputs_of(shapes, layout)
    expected = result_and_gradients(formula, [x.detach().double().requires_grad_() for x in inputs])
    for actual, exact in zip(result_and_gradients(op, inputs), expected, strict=True):
        assert_near(actual, exact, 3e-2 if " in " in name else 1e-5)


@pytest.mark.parametrize("name", CASES)
def test_each_gradient_is_the_same_alone(name):
    shapes, op, _ = CASES[name]
    inputs = inputs_of(shapes)
    for i, together in enumerate(result_and_gradients(op, inputs)[1:]):
        alone = result_and_gradients(
            op, [x if j == i else x.detach() for j, x in enumerate(inputs)]
        )
        torch.testing.assert_close(alone[1], together)


@pytest.mark.parametrize("name", [name for name in CASES if name != "head_loss, capped"])
def test_no_rows_give_zero_gradients(name):
    shapes, op, _ = CASES[name]
    assert not any(x.any() for x in result_and_gradients(op, inputs_of(shapes, "empty")))


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "contraflow":
            self.calls.append((op, args))
        return op(*args, **(kwargs or {}))


@pytest.mark.parametrize("layout", ["contiguous", "transposed", "stepped", "empty"])
@pytest.mark.parametrize("name", CASES)
def test_opcheck(name, layout):
    shapes, op, _ = CASES[name]
    with Recorder() as recorder:
        result_and_gradients(op, inputs_of(shapes, layout))
    assert recorder.calls
    for index, (custom_op, args) in enumerate(recorder.calls):
        # A VJP has no gradient of its own.
        leaves = [
            x.detach().requires_grad_(index == 0 and x.is_floating_point())
            if torch.is_tensor(x)
            else x
            for x in args
        ]
        torch.library.opcheck(custom_op, leaves)


@pytest.mark.parametrize("name", RANDOM_CASES)
def test_dropout_follows_the_seed_and_has_its_gradient(name):
    shapes, op, _ = RANDOM_CASES[name]
    inputs = inputs_of(shapes)

    def seeded(*x):
        torch.manual_seed(1)
        return op(*x)

    y, *gradients = result_and_gradients(seeded, inputs)
    assert not torch.equal(y, op(*inputs))
    dy = torch.arange(1.0, 1 + y.numel()).sin().view_as(y)
    directions = [torch.randn_like(x) for x in inputs]
    moved = [
        seeded(*(x + h * d for x, d in zip(inputs, directions, strict=True))) for h in (1e-3, -1e-3)
    ]
    slope = sum((gradient * d).sum() for gradient, d in zip(gradients, directions, strict=True))
    assert_near(slope, ((moved[0] - moved[1]) * dy).sum() / 2e-3, 1e-2)


def test_torch_compile_passes_through_all():
    def everything(*inputs):
        left = iter(inputs)
        return sum(
            op(*(next(left) for _ in shapes)).square().sum() for shapes, op, _ in CASES.values()
        )

    inputs = [x for shapes, *_ in CASES.values() for x in inputs_of(shapes)]
    compiled = torch.compile(everything, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(
        result_and_gradients(compiled, inputs), result_and_gradients(everything, inputs)
    )


def test_autocast_narrows_products_but_not_their_gradients():
    inputs = inputs_of([X, (5, 12)])
    with torch.autocast("cpu", torch.bfloat16):
        actual, expected = (
            result_and_gradients(f, inputs) for f in (ours.linear, functional.linear)
        )
    assert [x.dtype for x in actual] == [torch.bfloat16, torch.float32, torch.float32]
    for ours_, theirs in zip(actual, expected, strict=True):
        assert_near(ours_, theirs, 2e-2)


@pytest.mark.parametrize("name", ["linear", "rms_norm", "head_loss", "attention"])
def test_a_second_derivative_is_refused(name):
    shapes, op, _ = CASES[name]
    inputs = inputs_of(shapes)
    with pytest.raises(RuntimeError, match="no second derivative|no autograd formula"):
        (dx, *_) = torch.autograd.grad(op(*inputs).square().sum(), inputs, create_graph=True)
        dx.sum().backward()


def test_wrong_arguments_are_refused():
    (q,) = inputs_of([HEADS])
    with pytest.raises(cf.Error, match="float32"):
        ours.attention(q.double(), q, q)
    with pytest.raises(cf.Error, match="must be bool"):
        ours.attention(q, q, q, mask=MASK.float())
    with pytest.raises(cf.Error, match="outside the vocabulary"):
        ours.head_loss(q.flatten(2), torch.ones(5, 12), TARGETS, ignore_index=0)
    with pytest.raises(cf.Error, match="do not fit"):
        ours.head_loss(q.flatten(2), torch.ones(5, 12), TARGETS.T)
    with pytest.raises(cf.Error, match="do not fit"):
        ours.gated_activate(q, q.transpose(0, 1))
    with pytest.raises(cf.Error, match="do not fit"):
        ours.gated_delta_rule(q, q, q, q[..., 0].transpose(0, 1), q[..., 0])
    with pytest.raises(cf.Error, match="no forward-mode"):
        torch.func.jvp(lambda x: ours.activate(x, "silu"), (q,), (q,))


COUNT_THREADS = """
import os, torch, contraflow.torch
torch.set_num_threads(3)
x = torch.randn(600, 600).exp()
before = len(os.listdir("/proc/self/task"))
y = contraflow.torch.linear(x, x)
started = len(os.listdir("/proc/self/task")) - before
print(started, torch.allclose(y, x.double().mm(x.double().T).float()))
"""


def test_the_ops_start_no_threads_beside_pytorchs():
    assert subprocess.check_output([sys.executable, "-c", COUNT_THREADS], text=True) == "0 True\n"
