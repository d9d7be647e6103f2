"""What release 0.1 stored still opens, and its runs go on as they would have gone on under it."""

import json
import shutil
from pathlib import Path

import pytest
from command import contraflow, figures, run

FILES = Path(__file__).parents[1] / "released" / "files"
RUNS = json.loads((FILES / "runs.json").read_text())


@pytest.fixture
def files(tmp_path):
    return Path(shutil.copytree(FILES, tmp_path / "files"))


def resume(files, name, steps):
    flags = (*RUNS[name]["flags"].split(), "--out", f"runs/{name}", "--steps", steps)
    return figures(run("train", *flags, "--json", cwd=files))


# Stopping at step 4 also puts the run through a checkpoint of today's format.
@pytest.mark.parametrize("stops", [(6,), (4, 6)])
@pytest.mark.parametrize("name", RUNS)
def test_a_released_checkpoint_goes_on_to_the_released_result(files, name, stops):
    step = 3
    for stop in stops:
        report = resume(files, name, stop)
        assert report["resumed_from_step"] == step
        step = stop
    for loss in ("train_loss", "val_loss"):
        assert report[loss] == pytest.approx(RUNS[name][loss], rel=2e-6)


def test_a_released_model_and_adapter_open_and_merge(files):
    data = ("--data", files / "more.jsonl")
    base = ("--model", files / "base")
    adapter = ("--adapter", files / "runs" / "lora")
    contraflow("merge", *base, *adapter, "--out", files / "merged")
    adapted = contraflow("eval", *base, *adapter, *data)
    assert contraflow("eval", "--model", files / "merged", *data) == pytest.approx(adapted)
    for model, loss in [
        (base, 3.023264),
        ((*base, *adapter), 2.839114),
        (("--model", files / "runs/full"), 2.749318),
    ]:
        # The release took this config's "gelu" for the erf form, which moves the fourth digit.
        assert contraflow("eval", *model, *data)["loss"] == pytest.approx(loss, rel=5e-4)
