"""The options of a training run, from the manifest's `training:` section and from the caller."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

from trunsum.data.yaml_node import YamlNode
from trunsum.errors import ParameterError, UserError

# Flag name, with underscores -> value. True is a flag without a value, and False omits the flag.
Flags = dict[str, Any]

PREPARE_OPTIONS = "vocab", "vocab_size", "new_pieces", "trim", "shard", "workers"
# Every other option is a flag of fairseq-train.
WORKFLOW_OPTIONS = *PREPARE_OPTIONS, "precision", "max_test_items"

_PATH_OPTIONS = {
    "vocab",
    "init_from",
    "init_embeddings",
    "lexicon",
    "finetune_from_model",
    "restore_file",
    "continue_once",
}
_CHECKPOINT_LOCATION_OPTIONS = "save_dir", "no_save", "checkpoint_suffix"
# A manifest is data. It may not import code, or choose where files are written.
_CALLER_ONLY_OPTIONS = "user_dir", "log_file", "tensorboard_logdir", "aim_repo", "wandb_project"
# fairseq passes some values to `eval`, so only numbers are allowed in brackets.
_MANIFEST_VALUE_PATTERN = r"[\w.,+/ -]*|[\d.,eE+ ()\[\]-]+|~"
_MANIFEST_CONSTANTS = {"true": True, "yes": True, "false": False, "no": False, "null": None}
_FLAG_ARGUMENT = re.compile(r"--?([a-z][\w-]*)(?:=(.*))?", re.DOTALL)
_FLAG_IN_MESSAGE = re.compile(r"(?<![\w.-])--([a-z][\w-]*)")


@dataclass(frozen=True)
class TrainingOptions:
    """The options that the user has set.

    Attributes:
        values: Each option's value, as text or a bool.
        keys: The manifest's key for each value that comes from it, for error messages.
    """

    values: Flags
    keys: dict[str, YamlNode]

    @classmethod
    def merge(cls, section: YamlNode | None, overrides: Mapping[str, Any]) -> Self:
        """Read a manifest's `training:` section, and apply the caller's `overrides` over it.

        None selects an option's default, whereas False omits its flag.

        Raises:
            UserError: An option is not allowed, or the section is malformed.
        """
        values, keys = {}, {}
        for name, (key, node) in (section.get_entries() if section else {}).items():
            name = key.get_text(r"[a-z][\w-]*", "a name such as max_update").replace("-", "_")
            if name in keys:
                raise key.build_error(f"{name} appears twice in training")
            if name in _CALLER_ONLY_OPTIONS:
                raise key.build_error(f"{name} cannot be set in a manifest; pass it as a flag")
            values[name], keys[name] = _read_value(name, node), key
        for name, value in overrides.items():
            keys.pop(name, None)
            values.pop(name, None)  # the order of `values` is their precedence
            values[name] = _format_value(value)
        values = {name: value for name, value in values.items() if value is not None}
        options = cls(values, keys)
        for name in filter(values.get, _CHECKPOINT_LOCATION_OPTIONS):
            flag = format_flag(name)
            raise options.build_error(f"{flag} is not allowed: checkpoints go to WORK/checkpoints")
        for name in _PATH_OPTIONS:
            if values.get(name) is True:
                raise options.build_error(f"{format_flag(name)} needs a value")
        return options

    def build_error(self, message: str) -> UserError:
        """Return the error for `message`, which names flags as a command does.

        If the first flag is one of these options, the error names flags as the user wrote that
        one, and gives its line in the manifest.
        """
        names = [name.replace("-", "_") for name in _FLAG_IN_MESSAGE.findall(message)]
        if not names or names[0] not in self.values:
            return UserError(message)
        quote = "" if names[0] in self.keys else "`"
        message = _FLAG_IN_MESSAGE.sub(
            lambda match: quote + match[1].replace("-", "_") + quote, message
        )
        if names[0] in self.keys:
            return self.keys[names[0]].build_error(message)
        return ParameterError(message, *names)


def parse_flags(arguments: Sequence[str]) -> Flags:
    """Convert command-line arguments such as `--max-update 10 --cpu` to flags.

    Raises:
        UserError: A value follows no flag.
    """
    flags: Flags = {}
    name = ""
    for previous, argument in pairwise(["", *arguments]):
        if match := _FLAG_ARGUMENT.fullmatch(argument):
            name = match[1].replace("-", "_")
            flags[name] = True if match[2] is None else match[2]
        elif flags.get(name) is True:
            flags[name] = argument
        else:
            raise UserError(f"unexpected argument {argument!r} after {previous or 'WORK'}")
    return flags


def format_flags(flags: Flags) -> list[str]:
    """Convert flags to command-line arguments."""
    return [
        format_flag(name) if value is True else f"{format_flag(name)}={value}"
        for name, value in flags.items()
        if value is not False
    ]


def format_flag(name: str) -> str:
    return ("--" if len(name) > 1 else "-") + name.replace("_", "-")


def _read_value(name: str, node: YamlNode) -> str | bool | None:
    if name in _PATH_OPTIONS:
        text = node.get_text(expected="a path or a name", normalize=False)
        if text == "null":
            return None
        path = node.path.parent / Path(text).expanduser()
        is_hub_name = name in ("init_from", "vocab") and not path.exists()
        return text if is_hub_name else str(path)
    expected = "a name, a number or a list"
    text = ",".join(item.get_text(_MANIFEST_VALUE_PATTERN, expected) for item in node.to_list())
    if text in ("", "~"):
        raise node.build_error(f"{name} needs a value")
    return _MANIFEST_CONSTANTS.get(text.lower(), text)


def _format_value(value: Any) -> str | bool | None:
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return os.fsdecode(value) if isinstance(value, os.PathLike) else str(value)
