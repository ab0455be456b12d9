"""`trunsum train` and `trunsum.train`: from a manifest to a model directory and its scores."""

import re
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from trunsum.data.manifest import Manifest, read_manifest
from trunsum.data.prepared import PreparedData
from trunsum.decode.api import Model
from trunsum.errors import UserError
from trunsum.io.atomic import add_path_to_disk_errors, write_file_atomically
from trunsum.io.json_lines import write_json_lines
from trunsum.pretrained.resolve import resolve_model
from trunsum.serialization.model_card import add_scores
from trunsum.serialization.model_directory import WEIGHTS_FILE, ModelDirectory
from trunsum.training.fine_tuning import FINE_TUNING_FLAGS, get_fine_tuning_defaults
from trunsum.workflow import defaults
from trunsum.workflow.locks import hold_work_directory
from trunsum.workflow.options import (
    PREPARE_OPTIONS,
    WORKFLOW_OPTIONS,
    Flags,
    TrainingOptions,
    format_flag,
    format_flags,
)
from trunsum.workflow.processes import FLAGS_ACCEPTED, ChildProcess, run_prepare
from trunsum.workflow.progress import TrainingProgress
from trunsum.workflow.training_log import plot_curves
from trunsum.workflow.work_directory import WorkDirectory


def train_model(
    manifest_path: Path, work_path: Path, overrides: Mapping[str, Any]
) -> Callable[[], Model]:
    """Prepare, train, export and score, or resume. See `trunsum.train`.

    Returns:
        A function that returns the model, which it loads unless scoring already has.
    """
    manifest = read_manifest(manifest_path)
    options = TrainingOptions.merge(manifest.training, overrides)
    run = _TrainingRun(manifest_path, manifest, WorkDirectory(work_path), options)
    run.check_options()
    with hold_work_directory(work_path):
        run.train()
        print(f"== Exporting {run.work.model_path}", flush=True)
        run.work.export_model()
        device = "cpu" if options.values.get("cpu") else None
        load_model = cache(partial(Model, run.work.model_path, device, "auto", "auto"))
        run.score_model(load_model)
    print(f"== The model is {run.work.model_path}; {run.work.plot_path} has the learning curves")
    return load_model


@dataclass(frozen=True)
class _TrainingRun:
    manifest_path: Path
    manifest: Manifest
    work: WorkDirectory
    options: TrainingOptions

    def check_options(self) -> None:
        """Check what neither `prepare` nor fairseq-train does."""
        values = self.options.values
        if (precision := values.get("precision")) and precision not in defaults.PRECISIONS:
            choices = ", ".join(defaults.PRECISIONS)
            raise self.options.build_error(f"--precision must be one of {choices}, not {precision}")
        for name in ("max_update", "max_test_items"):
            if (count := values.get(name)) and not re.fullmatch(r"\d(_?\d){0,17}", str(count)):
                message = f"{format_flag(name)} must be an integer of 0 or more, not {count}"
                raise self.options.build_error(message)
        has_train_split = any("train" in corpus.splits for corpus in self.manifest.corpora)
        if not has_train_split and not values.get("train_subset"):
            raise UserError(f"{self.manifest_path}: no corpus has a train split")

    def train(self) -> None:
        """Prepare the data unless there are checkpoints, and run fairseq-train."""
        work, values = self.work, self.options.values
        user_flags = {name: value for name, value in values.items() if name not in WORKFLOW_OPTIONS}
        prepare_flags = {name: values[name] for name in PREPARE_OPTIONS if values.get(name)}
        flags = defaults.PLUGIN_FLAGS | defaults.TRAINING_FLAGS | defaults.SCHEDULE_FLAGS
        module = "trunsum.plugin.train_process"
        with ChildProcess.start("fairseq-train", [module], self.options) as trainer:
            trainer.send_message(flags | user_flags | {"init_from": False})
            # Mistyped flags are reported before a download, and changed inputs without waiting
            # for fairseq's import.
            if is_new := not work.has_checkpoints():
                trainer.wait_for_line(FLAGS_ACCEPTED)
            if name := user_flags.get("init_from"):
                user_flags["init_from"] = ModelDirectory.read(resolve_model(name)).path
                prepare_flags.setdefault("vocab", user_flags["init_from"])
                flags.update(FINE_TUNING_FLAGS)
            work.start_run(self.manifest, prepare_flags)
            if is_new:
                print(f"== Preparing {work.data_path}", flush=True)
                run_prepare(self.manifest_path, work.data_path, prepare_flags, self.options)
                work.write_defaults(self._choose_defaults(flags, user_flags))
            else:
                print(f"== Resuming on {work.data_path}", flush=True)
                trainer.wait_for_line(FLAGS_ACCEPTED)
            self._run_trainer(trainer, flags | work.read_defaults(), user_flags)

    def score_model(self, load_model: Callable[[], Model]) -> None:
        """Write and print the scores on test, or else on valid, and print some outputs."""
        from trunsum.workflow import evaluation

        work, corpora = self.work, self.manifest.corpora
        splits = {split for corpus in corpora for split in corpus.splits}
        split = next(name for name in ("test", "valid", "train") if name in splits)
        parameter_count = (work.model_path / WEIGHTS_FILE).stat().st_size // 4
        max_items = int(
            self.options.values.get("max_test_items")
            or evaluation.get_default_item_count(parameter_count, self._count_gpus() > 0)
        )
        if not max_items:  # the results of an earlier run would be those of other weights
            work.get_outputs_path(split).unlink(missing_ok=True)
            add_scores(work.model_path, {})
            return
        if split == "train":
            max_items = min(max_items, evaluation.EXAMPLE_COUNT)
        data, outputs_path = PreparedData(work.data_path), work.get_outputs_path(split)
        print(f"== Decoding {split}; the outputs are in {outputs_path}", flush=True)
        results = [
            result
            for corpus in corpora
            if split in corpus.splits
            if (result := evaluation.evaluate_corpus(load_model(), data, corpus, split, max_items))
        ]
        with write_file_atomically(outputs_path) as path, path.open("wb") as file:
            write_json_lines(file, (row for result in results for row in result.list_records()))
        if split == "train":
            scores = "No corpus has a test or valid split, so nothing was scored."
        else:
            tables = (f"{result.format_heading()}\n{result.report}" for result in results)
            scores = "\n\n".join(tables) or "Nothing was scored."
            add_scores(work.model_path, {r.format_heading(): r.get_scores() for r in results})
        with write_file_atomically(work.scores_path) as path:
            path.write_text(scores + "\n", encoding="utf-8")
        print(f"== Scores, also in {work.scores_path}\n{scores}\n\n== Examples from {split}")
        for result in results:
            print(result.format_examples())

    def _choose_defaults(self, flags: Flags, user_flags: Flags) -> Flags:
        """Return the defaults that depend on the initial model, the data and the device."""
        run_flags: Flags = {}
        gpu_count = self._count_gpus()
        if user_flags.get("init_from") and not gpu_count:
            run_flags |= defaults.CPU_FINE_TUNING_FLAGS
        if path := user_flags.get("init_from"):
            run_flags |= get_fine_tuning_defaults(ModelDirectory.read(path), user_flags)
        data = PreparedData(self.work.data_path)
        return run_flags | defaults.compute_schedule(data, flags | run_flags, user_flags, gpu_count)

    def _choose_precision(self, allow_fp16: bool) -> str:
        import torch

        values = self.options.values
        for name in reversed(values):  # the last one has the highest precedence
            if name in ("fp16", "bf16", "precision") and values[name]:
                return values[name] if name == "precision" else name
        device = torch.device("cuda" if self._count_gpus() else "cpu")
        precision = defaults.select_training_precision(device, allow_fp16)
        return "fp32" if values.get(precision) is False else precision

    def _count_gpus(self) -> int:
        import torch

        uses_gpu = not self.options.values.get("cpu") and torch.cuda.is_available()
        return torch.cuda.device_count() if uses_gpu else 0

    def _run_trainer(self, trainer: ChildProcess, flags: Flags, user_flags: Flags) -> None:
        work = self.work
        precision = self._choose_precision(allow_fp16=flags.get("fp16") is not False)
        flags = flags | {"tensorboard_logdir": work.tensorboard_path}
        if user_flags.get("max_epoch") or user_flags.get("stop_time_hours"):
            flags["max_update"] = defaults.SCHEDULE_FLAGS["max_update"]
        flags |= user_flags | {"fp16": precision == "fp16", "bf16": precision == "bf16"}
        flags["save_dir"] = work.checkpoints_path
        print(f"== Training in {precision}; the full log is {work.log_path}", flush=True)
        trainer.send_message([str(work.data_path.absolute()), *format_flags(flags)])
        with (
            add_path_to_disk_errors(work.log_path),
            work.log_path.open("a", encoding="utf-8", buffering=1) as log,
            closing(TrainingProgress(flags)) as progress,
        ):

            def handle_line(line: str) -> None:
                print(line, file=log)
                progress.show_log_line(line)

            trainer.read_output(handle_line)
        plot_curves(work.log_path, work.plot_path)
