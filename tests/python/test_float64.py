"""The reference that gradients are held to does not round to float32 on the way."""

import pytest
import torch
from reference import FAMILIES, load, make_model, mean_loss

# Without the padding token, whose lookup has no gradient.
EXAMPLES = [{"input_ids": list(range(1, 21)), "labels": list(range(1, 21))}]


@pytest.mark.parametrize("family", FAMILIES)
def test_the_loss_follows_a_change_too_small_for_float32(family, tmp_path):
    model = load(make_model(tmp_path, family))
    weight = model.get_input_embeddings().weight
    loss = mean_loss(model, EXAMPLES)
    (gradient,) = torch.autograd.grad(loss, weight)
    change = 1e-10 * gradient / gradient.norm()
    with torch.no_grad():
        weight += change
        rise = mean_loss(model, EXAMPLES) - loss
    assert rise.item() == pytest.approx((gradient * change).sum().item(), rel=1e-3, abs=0)
