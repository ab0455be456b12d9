"""The default schedule scales with the corpus."""

from types import SimpleNamespace

import numpy as np

from trunsum.workflow.defaults import (
    CPU_FINE_TUNING_FLAGS,
    SCHEDULE_FLAGS,
    TRAINING_FLAGS,
    compute_schedule,
)


def get_schedule(train, valid=0, gpu_count=0, **user_flags):
    """Return the schedule for one corpus with these pair counts, and sources of 64 tokens."""
    sizes, corpus = {"train": train, "valid": valid}, SimpleNamespace(name="news", weight=1)
    data = SimpleNamespace(
        resolve_subset=lambda name: (name, [corpus] if sizes[name] else []),
        split=lambda _, name: SimpleNamespace(
            source=SimpleNamespace(lengths=np.full(sizes[name], 61))
        ),
    )
    flags = TRAINING_FLAGS | SCHEDULE_FLAGS
    if "init_from" in user_flags and not gpu_count:
        flags |= CPU_FINE_TUNING_FLAGS
    return compute_schedule(data, flags, user_flags, gpu_count)


def test_large_corpus_gets_the_full_schedule():
    assert get_schedule(train=1_000_000, valid=2000, gpu_count=1) == {
        "max_update": 20_000,
        "warmup_updates": 200,
        "validate_interval_updates": 500,
        "save_interval_updates": 500,
        "log_interval": 50,
    }


def test_small_corpus_gets_a_short_run_and_frequent_validation():
    schedule = get_schedule(train=640, valid=50)  # 10 updates in an epoch
    assert (schedule["max_update"], schedule["warmup_updates"]) == (800, 80)
    assert schedule["validate_interval_updates"] == schedule["save_interval_updates"] == 50


def test_run_without_validation_is_shorter():
    assert get_schedule(train=6400)["max_update"] == 4000
    assert get_schedule(train=6400, init_from="model")["max_update"] == 2000
    assert get_schedule(train=3, init_from="model")["max_update"] == 100


def test_cpu_fine_tuning_validates_on_a_sample_without_decoding():
    schedule = get_schedule(train=100_000, valid=3000, init_from="model")
    assert schedule["valid_beam"] == 0
    assert schedule["max_valid_items"] == 200 * 1024 // 5 // 64
    flags = {"init_from": "model", "best_checkpoint_metric": "rougeL"}
    assert "valid_beam" not in get_schedule(train=100_000, valid=3000, **flags)


def test_schedule_follows_the_users_flags():
    schedule = get_schedule(100_000, 10, max_update="300", validate_interval_updates="30")
    assert (schedule["warmup_updates"], schedule["save_interval_updates"]) == (30, 30)
    assert get_schedule(6400, batch_size="32", update_freq="[4]")["max_update"] == 2000
