"""YAML values that keep their file and line, so that every error message can cite them."""

import difflib
import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import yaml

from trunsum.errors import UserError
from trunsum.io.limits import (
    MAX_YAML_CHARACTERS,
    MAX_YAML_DEPTH,
    MAX_YAML_VALUES,
    build_limit_error,
)
from trunsum.io.lines import read_document


@dataclass(frozen=True)
class YamlNode:
    """One value of a YAML file. Each getter raises UserError if the value has the wrong form.

    Scalars remain strings, so `no` is Norwegian and not False, and a tag constructs no object.
    """

    path: Path
    name: str  # how error messages refer to the value
    node: yaml.Node

    @classmethod
    def from_file(cls, path: Path, name: str) -> Self:
        """Parse `path` and return its root value.

        Raises:
            UserError: The file is empty, is not valid YAML, or exceeds a size limit.
        """
        text = read_document(path, limit=MAX_YAML_CHARACTERS)
        try:
            _check_size_limits(path, text)
            node = yaml.compose(text, yaml.BaseLoader)
        except yaml.MarkedYAMLError as error:
            line_number = error.problem_mark.line + 1 if error.problem_mark else 1
            cause = f"{error.problem}{_format_no_break_space_hint(text)}"
            if error.context == "while scanning an alias":
                cause += "; put quotes around a glob that starts with *"
            raise UserError(f"{path}, line {line_number}: not valid YAML: {cause}") from None
        except yaml.YAMLError as error:
            raise UserError(f"{path}: not valid YAML: {str(error).splitlines()[0]}") from None
        if node is None:
            raise UserError(f"{path} is empty")
        return cls(path, name, node)

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.node, yaml.MappingNode)

    def build_error(self, message: str) -> UserError:
        """Return an error that prefixes `message` with this value's file and line."""
        return UserError(f"{self.path}, line {self.node.start_mark.line + 1}: {message}")

    def get_text(
        self, pattern: str = ".+", expected: str = "one value", normalize: bool = True
    ) -> str:
        """Return the scalar.

        Args:
            pattern: A regular expression that the scalar must match in full.
            expected: Describes `pattern` in the error message.
            normalize: Whether to convert the scalar to NFC first.
        """
        if not isinstance(self.node, yaml.ScalarNode):
            raise self.build_error(f"{self.name} must be {expected}, not a list or mapping")
        value = unicodedata.normalize("NFC", self.node.value) if normalize else self.node.value
        if not re.fullmatch(pattern, value):
            raise self.build_error(f"{self.name} must be {expected}, not {value!r}")
        return value

    def get_choice(self, choices: Collection[str]) -> str:
        """Return the scalar, which must be one of `choices`."""
        return self.get_text("|".join(choices), " or ".join(choices))

    def to_list(self) -> list["YamlNode"]:
        """Return the items of a non-empty list, or any other value as a list of one."""
        if not isinstance(self.node, yaml.SequenceNode):
            return [self]
        if not self.node.value:
            raise self.build_error(f"{self.name} is an empty list")
        return [YamlNode(self.path, self.name, item) for item in self.node.value]

    def get_entries(self) -> dict[str, tuple["YamlNode", "YamlNode"]]:
        """Return a mapping's (key, value) nodes by name, including those merged in with `<<`."""
        if not self.is_mapping or not self.node.value:
            raise self.build_error(f"{self.name} must hold `key: value` entries")
        entries: dict[str, tuple[YamlNode, YamlNode]] = {}
        for key_node, value_node in self.node.value:
            key = YamlNode(self.path, f"a key of {self.name}", key_node)
            name = key.get_text()
            if name in entries:
                raise key.build_error(f"{name} appears twice in {self.name}")
            entries[name] = key, YamlNode(self.path, name, value_node)
        for merged in entries.pop("<<")[1].to_list() if "<<" in entries else []:
            if merged.node.end_mark.index >= self.node.end_mark.index:
                raise merged.build_error(f"{self.name} cannot merge the entry that contains it")
            entries = merged.get_entries() | entries
        return entries

    def get_fields(
        self, required: Collection[str], optional: Collection[str] = ()
    ) -> dict[str, "YamlNode"]:
        """Return the values of a mapping that has all `required` keys and no unknown key."""
        entries, known_keys = self.get_entries(), [*required, *optional]
        for name, (key, _) in entries.items():
            if name not in known_keys:
                if matches := difflib.get_close_matches(name.lower(), known_keys, 1, cutoff=0.75):
                    hint = f"did you mean {matches[0]}?"
                else:
                    hint = f"it takes {', '.join(known_keys)}"
                raise key.build_error(f"unknown key {name!r} in {self.name}; {hint}")
        if missing_keys := [name for name in required if name not in entries]:
            raise self.build_error(f"{self.name} needs {' and '.join(missing_keys)}")
        return {name: value for name, (_, value) in entries.items()}


def _format_no_break_space_hint(text: str) -> str:
    """Return a hint about the first no-break space, an invisible cause of syntax errors."""
    if (position := text.find("\xa0")) < 0:
        return ""
    line_number = text.count("\n", 0, position) + 1
    return f"; line {line_number} has a no-break space, as if copied from a web page"


def _check_size_limits(path: Path, text: str) -> None:
    """Check the depth and the value count that `text` would have with its aliases expanded."""
    value_count = 0
    counts_by_anchor: dict[str | None, int] = {}
    open_collections: list[tuple[str | None, int]] = []  # (anchor, value_count at its start)
    for event in yaml.parse(text, yaml.BaseLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, value_count))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start_count = open_collections.pop()
            counts_by_anchor[anchor] = value_count - start_count
        if isinstance(event, yaml.AliasEvent):
            value_count += counts_by_anchor.get(event.anchor, 1)
        elif isinstance(event, yaml.NodeEvent):
            value_count += 1
        location = f"{path}, line {event.start_mark.line + 1 if event.start_mark else 1}"
        if len(open_collections) > MAX_YAML_DEPTH:
            raise build_limit_error(location, MAX_YAML_DEPTH, "levels of nesting")
        if value_count > MAX_YAML_VALUES:
            raise build_limit_error(
                location, MAX_YAML_VALUES, "values, counting those behind aliases"
            )
