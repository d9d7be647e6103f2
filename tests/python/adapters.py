"""Random adapters from PEFT, and what PEFT makes of any adapter."""

import warnings

from peft import LoraConfig, PeftModel, get_peft_model
from reference import load, randomize


def make_adapter(base, folder, **options):
    config = LoraConfig(**{"task_type": "CAUSAL_LM", "r": 3, "lora_alpha": 5, **options})
    model = get_peft_model(load(base).float(), config)
    randomize((name, p) for name, p in model.named_parameters() if p.requires_grad)
    model.save_pretrained(folder)
    return folder


def load_adapted(base, adapter):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", message=".*(missing|unexpected).*")
        return PeftModel.from_pretrained(load(base), adapter, is_trainable=True).double().eval()
