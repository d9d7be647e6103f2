"""PyTorch as a peer: transformers' whole steps and decoding, and single ops."""

import ctypes
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch._inductor.config
from torch.nn import functional

from .serving import Call, Job, serve

SOFTCAP = 30.0
HEAD_SIZE = 64
CLASSES = 4


def random_model(folder: str) -> Any:
    import transformers  # takes seconds, which single ops do not need

    config = transformers.AutoConfig.from_pretrained(folder)
    # The SDPA path would drop the softcap.
    attention = "eager" if getattr(config, "attn_logit_softcapping", None) else "sdpa"
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)


def four_bit_model(folder: str, dtype: torch.dtype) -> Any:
    """The folder's checkpoint as QLoRA holds it."""
    import transformers

    config = transformers.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=dtype
    )
    return transformers.AutoModelForCausalLM.from_pretrained(
        folder, quantization_config=config, dtype=dtype, device_map="cpu"
    )


def prepare_compiler() -> None:
    # Where SLEEF is a library of its own, the compiler's test of vector code fails to link, and it
    # silently emits scalar loops. So make SLEEF visible, and have a failure raised instead.
    ctypes.CDLL(str(Path(torch.__file__).parent / "lib/libtorch_cpu.so"), ctypes.RTLD_GLOBAL)
    torch._inductor.config.cpp.vec_isa_ok = True


def training_step(job: Job) -> Call:
    dtype = torch.bfloat16 if "bf16" in job.options else torch.float32
    qlora = "qlora" in job.options
    model = (four_bit_model(job.folder, dtype) if qlora else random_model(job.folder)).train()
    tokens = torch.randint(model.config.vocab_size, job.shape)
    if "lora" in job.options:
        import peft

        base = model if qlora else model.to(dtype)
        lora = peft.LoraConfig(r=int(job.options["lora"]), target_modules="all-linear")
        model = peft.get_peft_model(base, lora).get_base_model()
    if "torchao" in job.options:
        from torchao import quantize_
        from torchao.prototype.quantized_training import Int8MixedPrecisionTrainingConfig

        quantize_(model, Int8MixedPrecisionTrainingConfig())
    if "accelerated" in job.options:
        from contraflow.torch import accelerate

        accelerate(model, precision="int8" if job.options["accelerated"] == "int8" else "f32")
    return stepping(job, model, input_ids=tokens, labels=tokens, use_cache=False)


def classifier_step(job: Job) -> Call:
    import transformers

    texts, shortest, longest = job.shape
    config = transformers.AutoConfig.from_pretrained(job.folder, num_labels=CLASSES)
    model = transformers.AutoModelForSequenceClassification.from_config(config).train()
    lengths = shortest + torch.arange(texts) * (longest - shortest) // max(texts - 1, 1)
    mask = torch.arange(longest) < lengths[:, None]
    tokens = torch.randint(config.vocab_size, mask.shape) * mask
    labels = torch.arange(texts) % CLASSES
    return stepping(job, model, input_ids=tokens, attention_mask=mask.long(), labels=labels)


def stepping(job: Job, model: Any, **batch: object) -> Call:
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=1e-4, fused=True)
    if "compiled" in job.options:
        prepare_compiler()
        model.compile(dynamic=False)

    def step() -> None:
        with torch.autocast("cpu", torch.bfloat16, enabled="bf16" in job.options):
            loss = model(**batch).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()

    return step


def decoding(job: Job) -> Call:
    """Fills an empty cache, one token at a time."""
    sequences, length = job.shape
    model = random_model(job.folder).eval()
    model.to(torch.bfloat16 if "bf16" in job.options else torch.float32)
    tokens = torch.randint(model.config.vocab_size, (sequences, 1))

    def decode() -> None:
        cache = None
        with torch.inference_mode():
            for _ in range(length):
                cache = model(
                    input_ids=tokens, past_key_values=cache, use_cache=True
                ).past_key_values

    return decode


def checkpoint(job: Job) -> Call:
    """Saves random bf16 weights beside the folder's config."""
    return lambda: random_model(job.folder).to(torch.bfloat16).save_pretrained(job.folder)


def attention(job: Job) -> Call:
    length, heads, kv_heads, size = job.shape
    q, k, v = (
        torch.randn(1, n, length, size, requires_grad=True) for n in (heads, kv_heads, kv_heads)
    )
    dout = torch.randn_like(q)

    def forward_and_backward() -> object:
        # PyTorch threads its backward pass over KV heads, so copies of them can be faster.
        copies = heads // kv_heads if "repeated" in job.options else 1
        keys, values = (x.repeat_interleave(copies, 1) if copies > 1 else x for x in (k, v))
        out = functional.scaled_dot_product_attention(
            q, keys, values, is_causal=True, enable_gqa=True
        )
        return torch.autograd.grad(out, (q, k, v), dout)

    return forward_and_backward


def gated_delta_rule(job: Job) -> Call:
    from transformers.models.qwen3_5.modeling_qwen3_5 import torch_chunk_gated_delta_rule

    length, heads, _, size = job.shape
    q, k, v, dy = torch.randn(4, 1, length, heads, size)
    log_decay, beta = torch.randn(2, 1, length, heads)
    inputs = [q, k, v, 0.1 * functional.logsigmoid(log_decay), beta.sigmoid()]
    inputs = [x.clone().requires_grad_() for x in inputs]

    def rule(*operands: torch.Tensor) -> Any:
        return torch_chunk_gated_delta_rule(*operands, use_qk_l2norm_in_kernel=True)[0]

    forward: Callable[..., Any] = rule
    if "compiled" in job.options:
        prepare_compiler()
        forward = torch.compile(rule, dynamic=False)
    return lambda: torch.autograd.grad(forward(*inputs), inputs, dy)


def adamw(job: Job) -> Call:
    weight = torch.randn(job.shape, requires_grad=True)
    weight.grad = torch.randn(job.shape)
    step: Call = torch.optim.AdamW([weight], fused=True).step
    return step


def row_op(job: Job) -> Call:
    rows, cols = job.shape
    backward = job.op.endswith("VJP")
    x, other = (torch.randn(rows, cols, requires_grad=backward) for _ in range(2))
    gain, bias = (torch.randn(cols, requires_grad=backward) for _ in range(2))
    targets = torch.randint(cols, (rows,))
    cos, sin = torch.randn(2, rows, 1, HEAD_SIZE)

    def rope() -> torch.Tensor:
        heads = x.view(rows, -1, HEAD_SIZE)
        first, second = heads.chunk(2, -1)
        return heads * cos + torch.cat((-second, first), -1) * sin

    ops: dict[str, Callable[[], torch.Tensor]] = {
        "RMSNorm": lambda: functional.rms_norm(x, (cols,), gain),
        "LayerNorm": lambda: functional.layer_norm(x, (cols,), gain, bias),
        "Gelu": lambda: functional.gelu(x, approximate="tanh"),
        "GeluErf": lambda: functional.gelu(x),
        "Silu": lambda: functional.silu(x),
        "Tanh": lambda: torch.tanh(x),
        "Sigmoid": lambda: torch.sigmoid(x),
        "GatedGelu": lambda: functional.gelu(x, approximate="tanh") * other,
        "GatedSilu": lambda: functional.silu(x) * other,
        "Softmax": lambda: torch.softmax(x, -1),
        "Rope": rope,
        "Softcap": lambda: torch.tanh(x / SOFTCAP) * SOFTCAP,
        "CrossEntropy": lambda: functional.cross_entropy(x, targets, reduction="sum"),
    }
    forward = ops[job.op.removesuffix("VJP")]
    if not backward:
        return forward
    y = forward()
    dy = torch.randn_like(y)
    inputs = (x, other, gain, bias)
    return lambda: torch.autograd.grad(y, inputs, dy, retain_graph=True, allow_unused=True)


def build(job: Job) -> Call:
    builders = {
        "Step": training_step,
        "ClassifierStep": classifier_step,
        "GatedDeltaRuleBoth": gated_delta_rule,
        "Decode": decoding,
        "Checkpoint": checkpoint,
        "AttentionBoth": attention,
        "AdamWUpdate": adamw,
    }
    return builders.get(job.op, row_op)(job)


def describe() -> str:
    blas = re.findall(r"BLAS_INFO=(\w+)", torch.__config__.show())[0]
    allocator = Path(os.environ.get("LD_PRELOAD", "malloc")).name.split(".")[0]
    kernels = torch.backends.cpu.get_cpu_capability()
    return f"PyTorch {torch.__version__} ({kernels}, {blas} BLAS, {allocator})"


if __name__ == "__main__":
    serve(build, describe())
