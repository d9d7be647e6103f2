"""Trains, and logs each step for TensorBoard: log_to_tensorboard.py MODEL DATA FOLDER STEPS.

It needs `pip install tensorboard`. Watch the run with `tensorboard --logdir FOLDER`.
"""

import sys
from contextlib import closing
from pathlib import Path

import contraflow
from tensorboard.summary import Writer

model, data, folder, steps = sys.argv[1:]

with closing(Writer(str(Path(folder, "tensorboard")))) as writer:

    def log(step: contraflow.Step) -> None:
        writer.add_scalar("loss/train", step.loss, step.step)
        writer.add_scalar("learning_rate", step.learning_rate, step.step)
        for name, value in step.validation.items():
            writer.add_scalar(f"{name}/validation", value, step.step)

    contraflow.train(
        model=model, data=data, out=Path(folder, "model"), steps=int(steps), on_step=log
    )
