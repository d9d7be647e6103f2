"""The types of the keywords. Do not edit: write_flag_types.py prints it."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from ._data import Data, PathLike


class Train(TypedDict, total=False):
    model: PathLike | None
    adapter: PathLike | None
    frozen_type: Literal["bf16", "f16", "f32", "q4_0", "q8_0"] | None
    no_mmap: bool | None
    memory_limit: int | None
    data: Data | None
    columns: str | Mapping[str, str] | None
    objective: Literal["classify", "distill", "dpo", "embed", "sft"] | None
    append_eos: bool | None
    seq: int | None
    chat_template: PathLike | None
    chat_template_kwargs: str | Mapping[str, Any] | None
    end_token: str | None
    add_tokens: str | Sequence[str] | None
    add_special_tokens: str | Sequence[str] | None
    batch: int | None
    beta: float | None
    teacher: PathLike | None
    temperature: float | None
    scale: float | None
    out: PathLike | None
    steps: int | None
    epochs: float | None
    accumulate: int | None
    seed: int | None
    freeze: str | Sequence[str] | None
    recompute: bool | None
    lr: float | None
    warmup: int | None
    warmup_share: float | None
    final_lr_share: float | None
    optimizer: Literal["adamw", "sgd"] | None
    momentum: float | None
    beta2: float | None
    weight_decay: float | None
    clip: float | None
    lora_rank: int | None
    lora_alpha: float | None
    lora_dropout: float | None
    lora_targets: str | Sequence[str] | None
    modules_to_save: str | Sequence[str] | None
    val_data: Data | None
    val_share: float | None
    eval_every: int | None
    val_batches: int | None
    val_generate: bool | None
    keep_best: bool | None
    best_by: Literal["accuracy", "exact_match", "loss", "macro_f1"] | None
    patience: int | None
    save_every: int | None
    resume: bool | None
    overwrite: bool | None
    threads: int | None
    target: str | None
    precision: Literal["bf16", "f32", "int8"] | None
    bf16_method: Literal["auto", "dot", "widen"] | None
    kernel: str | None
    config: PathLike | None


class Eval(TypedDict, total=False):
    model: PathLike | None
    adapter: PathLike | None
    frozen_type: Literal["bf16", "f16", "f32", "q4_0", "q8_0"] | None
    no_mmap: bool | None
    memory_limit: int | None
    data: Data | None
    columns: str | Mapping[str, str] | None
    objective: Literal["classify", "distill", "dpo", "embed", "sft"] | None
    append_eos: bool | None
    seq: int | None
    chat_template: PathLike | None
    chat_template_kwargs: str | Mapping[str, Any] | None
    end_token: str | None
    add_tokens: str | Sequence[str] | None
    add_special_tokens: str | Sequence[str] | None
    batch: int | None
    beta: float | None
    teacher: PathLike | None
    temperature: float | None
    scale: float | None
    threads: int | None
    target: str | None
    precision: Literal["bf16", "f32", "int8"] | None
    bf16_method: Literal["auto", "dot", "widen"] | None
    kernel: str | None
    config: PathLike | None


class Generate(TypedDict, total=False):
    model: PathLike | None
    adapter: PathLike | None
    frozen_type: Literal["bf16", "f16", "f32", "q4_0", "q8_0"] | None
    no_mmap: bool | None
    memory_limit: int | None
    prompt: str | None
    data: Data | None
    columns: str | Mapping[str, str] | None
    batch: int | None
    out: PathLike | None
    overwrite: bool | None
    chat: bool | None
    system: str | None
    chat_template: PathLike | None
    chat_template_kwargs: str | Mapping[str, Any] | None
    end_token: str | None
    stop: str | Sequence[str] | None
    max_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    repetition_penalty: float | None
    follow_generation_config: bool | None
    seed: int | None
    threads: int | None
    target: str | None
    precision: Literal["bf16", "f32", "int8"] | None
    bf16_method: Literal["auto", "dot", "widen"] | None
    kernel: str | None
    config: PathLike | None


class Classify(TypedDict, total=False):
    model: PathLike | None
    adapter: PathLike | None
    frozen_type: Literal["bf16", "f16", "f32", "q4_0", "q8_0"] | None
    no_mmap: bool | None
    memory_limit: int | None
    text: str | None
    data: Data | None
    columns: str | Mapping[str, str] | None
    batch: int | None
    out: PathLike | None
    overwrite: bool | None
    seq: int | None
    append_eos: bool | None
    threads: int | None
    target: str | None
    precision: Literal["bf16", "f32", "int8"] | None
    bf16_method: Literal["auto", "dot", "widen"] | None
    kernel: str | None
    config: PathLike | None


class Embed(TypedDict, total=False):
    model: PathLike | None
    adapter: PathLike | None
    frozen_type: Literal["bf16", "f16", "f32", "q4_0", "q8_0"] | None
    no_mmap: bool | None
    memory_limit: int | None
    text: str | None
    data: Data | None
    columns: str | Mapping[str, str] | None
    batch: int | None
    out: PathLike | None
    overwrite: bool | None
    seq: int | None
    threads: int | None
    target: str | None
    precision: Literal["bf16", "f32", "int8"] | None
    bf16_method: Literal["auto", "dot", "widen"] | None
    kernel: str | None
    config: PathLike | None


class Merge(TypedDict, total=False):
    model: PathLike | None
    adapter: PathLike | None
    memory_limit: int | None
    out: PathLike | None
    type: Literal["bf16", "f16", "f32"] | None
    overwrite: bool | None
    threads: int | None
    target: str | None
    precision: Literal["bf16", "f32", "int8"] | None
    bf16_method: Literal["auto", "dot", "widen"] | None
    kernel: str | None
    config: PathLike | None


class Export(TypedDict, total=False):
    model: PathLike | None
    adapter: PathLike | None
    out: PathLike | None
    type: Literal["bf16", "f16", "f32", "q4_0", "q8_0"] | None
    adapter_only: bool | None
    overwrite: bool | None
    threads: int | None
    target: str | None
    precision: Literal["bf16", "f32", "int8"] | None
    bf16_method: Literal["auto", "dot", "widen"] | None
    kernel: str | None
    config: PathLike | None
