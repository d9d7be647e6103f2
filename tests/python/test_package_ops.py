"""contraflow.ops on NumPy and DLPack arrays. The kernels' own tests are in tests/ops."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import contraflow as cf
import numpy as np
import op_formulas as formulas
import pytest
import torch
from contraflow import ops
from op_formulas import assert_near
from torch.nn import functional

SEGMENTS = [(0, 2), (3, 4)]
TOKENS = [4, 0, -100, 4, 2, 1, 3]
IDS = [4, 0, 3, 4, 2, 1, 3]
WEIGHTS = [1.0, 0.5, 2.0, 0.25, 1.0, 3.0, 1.5]
X, BATCH = (7, 12), (2, 7, 12)


def normal(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def pooled(reduce):
    return lambda x: torch.stack([reduce(x[first : first + n], 0) for first, n in SEGMENTS])


def weighted(rows):
    return (rows.reshape(7, -1).sum(1) * torch.tensor(WEIGHTS)).sum()


def cross_entropies(logits):
    return functional.cross_entropy(
        formulas.capped(logits, 3), torch.tensor(TOKENS), reduction="none"
    )


def in_heads(formula, size):
    return lambda q, k, v, *rest: formula(
        *(x.unflatten(-1, (-1, size)) for x in (q, k, v)), *rest
    ).flatten(2)


def additive_pooling(v, keys, queries, values):
    parts = zip(queries, (slice(first, first + n) for first, n in SEGMENTS), strict=True)
    return torch.stack(
        [((keys[rows] + query).tanh() @ v).softmax(0) @ values[rows] for query, rows in parts]
    )


def plain(name, shapes, formula, *first, **options):
    """An op whose VJP takes the same inputs, and gives a gradient for each."""
    op, vjp = getattr(ops, name), getattr(ops, f"{name}_vjp")
    return (
        shapes,
        formula,
        lambda dy, *x: (op(*first, *x, **options), vjp(*first, *x, dy, **options)),
    )


def biased(name, shapes, formula):
    def both(dy, w, bias, x):
        return getattr(ops, name)(w, x, bias), getattr(ops, f"{name}_vjp")(w, x, dy, dbias=True)

    return shapes, formula, both


def of_result(name, formula, **options):
    def both(dy, x):
        y = getattr(ops, name)(x, **options)
        return y, getattr(ops, f"{name}_vjp")(y, dy, **options)

    return [X], formula, both


def lora(dy, w, bias, a, b, x):
    adapter = ops.LowRank(a, b, scale=0.5)
    y, u = ops.lora_matmul(w, adapter, x, bias)
    return y, ops.lora_matmul_vjp(w, adapter, x, u, dy, dw=True, dbias=True)


def layer_norm(dy, gain, bias, x):
    y, *saved = ops.layer_norm(gain, bias, x, epsilon=0.1)
    return y, ops.layer_norm_vjp(gain, x, *saved, dy)


def attention(dy, *inputs):
    options = {"heads": 4, "window": 4, "softcap": 2.0, "scale": 0.7}
    saved = ops.attention(*inputs, **options)
    return saved[0], ops.attention_vjp(*inputs, *saved, dy, **options)


def delta_rule(dy, q, k, v, decay, beta):
    inputs = (q, k, v, -abs(decay), beta / 4)
    *first, ddecay, dbeta = ops.gated_delta_rule_vjp(*inputs, dy, key_heads=2)
    return ops.gated_delta_rule(*inputs, key_heads=2), (*first, -np.sign(decay) * ddecay, dbeta / 4)


def rg_lru(dy, *inputs):
    h = ops.rg_lru(*inputs)
    return h, ops.rg_lru_vjp(*inputs, h, dy)


def additive(dy, *inputs):
    context, weights = ops.additive_pooling(SEGMENTS, *inputs)
    return context, ops.additive_pooling_vjp(SEGMENTS, *inputs, weights, dy)


def token_losses(dy, w, x):
    gradients = ops.head_loss_vjp(w, x, TOKENS, softcap=3, weights=dy)[1:]
    return ops.token_losses(w, x, TOKENS, softcap=3), gradients


# The shapes of the inputs, the formula, and what gives our result and gradients.
OPS = {
    "matmul": biased("matmul", [(5, 12), (5,), BATCH], lambda w, bias, x: x @ w.T + bias),
    "lora_matmul": (
        [(5, 12), (5,), (3, 12), (5, 3), BATCH],
        lambda w, bias, a, b, x: x @ (w + 0.5 * b @ a).T + bias,
        lora,
    ),
    "multi_head_matmul": plain(
        "multi_head_matmul", [(3, 5, 4), X], lambda w, x: x @ torch.cat(list(w), 1).T
    ),
    "block_diagonal_matmul": biased(
        "block_diagonal_matmul",
        [(3, 5, 4), (15,), X],
        lambda w, b, x: x @ torch.block_diag(*w).T + b,
    ),
    "batched_matmul": plain("batched_matmul", [BATCH, (2, 12, 5)], lambda a, b: 2 * a @ b, scale=2),
    "batched_matmul, transposed": plain(
        "batched_matmul", [BATCH, (2, 5, 12)], lambda a, b: a @ b.mT, transposed=True
    ),
    "embedding": (
        [(5, 12)],
        lambda t: 2 * t[IDS],
        lambda dy, t: (
            ops.embedding(t, IDS, scale=2),
            ops.embedding_vjp(t, np.array(IDS), dy, scale=2),
        ),
    ),
    **{
        f"activate, {name}": plain("activate", [X], f, name)
        for name, f in formulas.ACTIVATIONS.items()
    },
    "gated_activate": plain("gated_activate", [X, X], lambda a, b: functional.silu(a) * b, "silu"),
    "log_sigmoid": plain("log_sigmoid", [X], functional.logsigmoid),
    "softcap": plain("softcap", [X], lambda x: formulas.capped(x, 2), 2),
    "dropout": (
        [X],
        lambda x: x / 0.7 * torch.tensor(ops.dropout(0.3, 5, np.ones(X, "f")) != 0),
        lambda dy, x: (ops.dropout(0.3, 5, x), ops.dropout_vjp(0.3, 5, dy)),
    ),
    "rms_norm": plain(
        "rms_norm",
        [(12,), BATCH],
        lambda w, x: functional.rms_norm(x, (12,), 1 + w, 0.1),
        epsilon=0.1,
        unit_offset=True,
    ),
    "layer_norm": (
        [(12,), (12,), BATCH],
        lambda g, b, x: functional.layer_norm(x, (12,), g, b, 0.1),
        layer_norm,
    ),
    "softmax": of_result(
        "softmax",
        lambda x: functional.pad((2 * x[:, 1:9]).softmax(1), (1, 3)),
        scale=2,
        lengths=[9] * 7,
        mask=np.tile(np.arange(12) > 0, (7, 1)),
    ),
    "log_softmax": of_result("log_softmax", lambda x: x.log_softmax(1)),
    "l2_normalize": plain("l2_normalize", [X], functional.normalize),
    "rope": (
        [X],
        lambda x: formulas.rope(IDS, x, 6, 50),
        lambda dy, x: (
            ops.rope(IDS, x, head_size=6, base=50),
            ops.rope_vjp(IDS, dy, head_size=6, base=50),
        ),
    ),
    "token_losses": ([(5, 12), X], lambda w, x: cross_entropies(x @ w.T), token_losses),
    "attention": (
        [BATCH, (2, 9, 6), (2, 9, 6)],
        in_heads(lambda *x: formulas.attention(*x, window=4, softcap=2, scale=0.7), 3),
        attention,
    ),
    "gated_delta_rule": (
        [(2, 7, 6), (2, 7, 6), BATCH, (2, 7, 4), (2, 7, 4)],
        in_heads(lambda q, k, v, g, b: formulas.gated_delta_rule(q, k, v, -g.abs(), b / 4), 3),
        delta_rule,
    ),
    "causal_convolution": biased(
        "causal_convolution",
        [(3, 12), (12,), BATCH],
        lambda w, b, x: functional.conv1d(x.mT, w.T[:, None], b, padding=2, groups=12).mT[:, :7],
    ),
    "rg_lru": ([(12,), BATCH, BATCH, BATCH], formulas.rg_lru, rg_lru),
    "segment_sum": plain("segment_sum", [X], pooled(torch.sum), SEGMENTS),
    "segment_mean": plain("segment_mean", [X], pooled(torch.mean), SEGMENTS),
    "segment_max": plain("segment_max", [X], pooled(torch.amax), np.array(SEGMENTS)),
    "additive_pooling": ([(12,), X, (2, 12), (7, 5)], additive_pooling, additive),
}

# The shapes of the inputs, the formula of the sum, what follows the inputs, and the options.
LOSSES = {
    "cross_entropy": ([X], lambda x: weighted(cross_entropies(x)), [TOKENS], {"softcap": 3}),
    "head_loss": (
        [(5, 12), X],
        lambda w, x: weighted(cross_entropies(x @ w.T)),
        [TOKENS],
        {"softcap": 3},
    ),
    "squared_error": ([X, X], lambda x, t: weighted((x - t) ** 2), [], {}),
    "binary_cross_entropy": ([X, X], lambda x, t: weighted(functional.softplus(x) - t * x), [], {}),
    "kl_divergence": (
        [X, X],
        lambda x, t: weighted(t.softmax(1) * (t.log_softmax(1) - x.log_softmax(1))),
        [],
        {},
    ),
}


def doubles(arrays):
    return [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in arrays]


@pytest.mark.parametrize("name", OPS)
def test_an_op_and_its_vjp_follow_their_formula(name):
    shapes, formula, ours = OPS[name]
    inputs = normal(*shapes)
    exact = doubles(inputs)
    expected = formula(*exact)
    dy = np.random.default_rng(1).standard_normal(expected.shape, np.float32)
    slopes = torch.autograd.grad(expected, exact, torch.tensor(dy).double())
    for target in cf.targets():
        with ops.Context(target=target):
            y, gradients = ours(dy, *inputs)
        assert_near(y, expected)
        for gradient, slope in zip(
            gradients if len(inputs) > 1 else [gradients], slopes, strict=True
        ):
            assert_near(gradient, slope)


@pytest.mark.parametrize("name", LOSSES)
def test_a_loss_and_its_vjp_follow_their_formula(name):
    shapes, formula, targets, options = LOSSES[name]
    inputs = normal(*shapes)
    exact = doubles(inputs)
    expected = formula(*exact)
    wanted = {} if targets else {"dtarget": True}
    loss, *gradients = getattr(ops, f"{name}_vjp")(
        *inputs, *targets, weights=WEIGHTS, **options, **wanted
    )
    assert loss == getattr(ops, name)(*inputs, *targets, weights=WEIGHTS, **options)
    assert_near(loss.sum, expected)
    for gradient, slope in zip(gradients, torch.autograd.grad(expected, exact), strict=True):
        assert_near(gradient, slope)


def test_every_vjp_is_tested():
    tested = {name.partition(",")[0] for name in [*OPS, *LOSSES]}
    assert {name.removesuffix("_vjp") for name in ops.__all__ if name.endswith("_vjp")} <= tested


def test_the_updates_follow_torch():
    value, gradient = normal(X, X)
    ours, moments = [value.copy(), value.copy()], np.zeros((3, *X), "f")
    theirs = doubles([value, value])
    optimizers = [
        torch.optim.AdamW(theirs[:1], 0.1, (0.8, 0.9), weight_decay=0.2),
        torch.optim.SGD(theirs[1:], 0.1, 0.7),
    ]
    for step in (1, 2):
        options = {"learning_rate": 0.1, "gradient_scale": step}
        ops.adamw_update(
            ours[0],
            gradient,
            *moments[:2],
            step=step,
            beta1=0.8,
            beta2=0.9,
            weight_decay=0.2,
            **options,
        )
        ops.sgd_update(ours[1], gradient, moments[2], momentum=0.7, **options)
        for parameter, optimizer in zip(theirs, optimizers, strict=True):
            parameter.grad = step * torch.tensor(gradient).double()
            optimizer.step()
    assert_near(np.stack(ours), torch.stack(theirs))


def test_arrays_are_used_where_they_lie():
    stored, wide, dy = normal((12, 5), (2, 7, 40), (2, 7, 5))
    w, x, y, dx = stored.T, wide[..., :12], wide[..., 20:25], wide[..., 28:]
    stored.flags.writeable = False
    expected = [torch.tensor(x @ stored), torch.tensor(dx + dy @ w)]
    assert ops.matmul(w, x, out=y) is y
    dw, dbias, returned = ops.matmul_vjp(w, x, dy, dw=False, dx=ops.Accumulate(dx))
    assert dw is None and dbias is None and returned is dx
    assert_near(wide[..., 20:25], expected[0])
    assert_near(wide[..., 28:], expected[1])


class OnlyDlpack:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


@pytest.mark.parametrize(
    ("convert", "result_type"),
    [
        (lambda x: torch.tensor(x).bfloat16(), torch.bfloat16),
        (lambda x: x.astype(np.float16), np.float16),
        (OnlyDlpack, np.float32),
    ],
)
def test_results_take_the_kind_of_their_input(convert, result_type):
    w, x = normal((5, 12), X)
    y = ops.matmul(w, convert(x))
    assert y.dtype == result_type
    assert_near(y, torch.tensor(x @ w.T), 2e-2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ops.softmax(x.astype(np.float64)), "must be float32"),
        (lambda x: ops.softmax(x.astype(">f4")), "expected a NumPy|must be float32"),
        (lambda x: ops.softmax(x[:, ::2]), "contiguous"),
        (lambda x: ops.softmax(x[::-1]), "contiguous"),
        (lambda x: ops.softmax(np.broadcast_to(x[0], X)), "contiguous"),
        (lambda x: ops.softmax(x.reshape(7, 3, 4)[:, :2]), "evenly spaced"),
        (lambda x: ops.softmax(x.tolist()), "not this list"),
        (lambda x: ops.softmax(x, out=np.broadcast_to(x, X)), "writable"),
        (lambda x: ops.softmax(x, scael=2), "no option 'scael'"),
        (lambda x: ops.softmax(x, mask=x), "bool"),
        (lambda x: ops.matmul(x, x[:, :5]), r"\[7, 5\]"),
        (lambda x: ops.matmul(x, x, out=x[:, :7]), "share|overlap"),
        (lambda x: ops.matmul(x, x, precision="fp8"), "none of f32, bf16, int8"),
        (lambda x: ops.cross_entropy(x, np.array(IDS) + 2**32), "whole numbers in range"),
        (lambda x: ops.cross_entropy(x, np.array(IDS) + 0.5), "whole numbers"),
        (lambda x: ops.attention(x, x, x, heads=2, segments=[3, 4]), "pairs"),
        (lambda x: ops.attention(x, x, x, heads=2, window=-1), "from 0 on"),
        (lambda _: ops.Context(target="none"), "cannot run"),
    ],
)
def test_a_wrong_call_names_its_cause(call, message):
    with pytest.raises(cf.Error, match=message):
        call(*normal(X))


def product(_=None):
    return ops.matmul(*normal((200, 300), (100, 300)))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_threads_and_forked_children_may_share_the_context():
    expected = product()
    with ThreadPoolExecutor(4) as threads, multiprocessing.get_context("fork").Pool(1) as child:
        results = [*threads.map(product, range(20)), child.apply(product)]
    assert all(np.array_equal(result, expected) for result in results)
