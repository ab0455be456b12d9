"""The files that a path or a glob in the manifest names."""

import glob
import re
import unicodedata
from pathlib import Path

from trunsum.data.yaml_node import YamlNode

_WILDCARD = re.compile(r"(\*\*/|\*+|\?|\[[^]]+\])")

# The text that each wildcard matched -> the file. A path without wildcards has the key ().
Matches = dict[tuple[str, ...], Path]


def resolve_path(node: YamlNode) -> Path:
    """Return the path that `node` names, relative to the manifest. It may not exist."""
    candidates = [node.path.absolute().parent / form for form in _list_unicode_forms(node)]
    return next(filter(Path.exists, candidates), candidates[0])


def find_files(node: YamlNode) -> Matches:
    """Return the file that `node` names or, if there is none, its glob's matches in name order.

    Raises:
        UserError: There is no such file, or no match.
    """
    path = resolve_path(node)
    if path.is_file():  # this excludes pipes, since training text is read twice
        return {(): path}
    if path.exists():
        raise node.build_error(f"{path} is not a regular file")
    patterns = _list_unicode_forms(node)
    if not _WILDCARD.search(patterns[0]):
        raise node.build_error(f"{path} not found")
    directory, matches = node.path.absolute().parent, {}
    for pattern in patterns:
        # Unlike `Path.glob`, this skips hidden files, such as the `._NAME` files of macOS.
        for name in glob.glob(pattern, root_dir=directory, recursive=True):  # noqa: PTH207
            if (directory / name).is_file():
                matches[_match_wildcards(pattern, name)] = directory / name
    if not matches:
        raise node.build_error(f"no file matches {path}")
    return dict(sorted(matches.items(), key=lambda match: match[1]))


def find_aligned_files(source: YamlNode, target: YamlNode) -> list[tuple[Path, Path]]:
    """Pair the files of `source` and `target` whose wildcards match the same text.

    Raises:
        UserError: A file has no counterpart.
    """
    sources, targets = find_files(source), find_files(target)
    if len(sources) == len(targets) == 1:
        return [(*sources.values(), *targets.values())]  # type: ignore[list-item]
    for key in sorted(sources.keys() ^ targets.keys()):
        node, path = (target, sources[key]) if key in sources else (source, targets[key])
        raise node.build_error(f"no {node.name} file corresponds to {path}")
    return [(path, targets[key]) for key, path in sources.items()]


def _list_unicode_forms(node: YamlNode) -> list[str]:
    """File names from macOS have decomposed accents (NFD), which look identical to composed."""
    text = str(Path(node.get_text(expected="a path", normalize=False)).expanduser())
    forms = text, unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text)
    return list(dict.fromkeys(forms))


def _match_wildcards(pattern: str, name: str) -> tuple[str, ...]:
    parts = _WILDCARD.split(pattern)  # literal text alternates with wildcards
    parts[0::2] = map(re.escape, parts[0::2])
    parts[1::2] = (
        "(.*)" if "**" in part else "([^/]*)" if part[0] == "*" else "(.)" for part in parts[1::2]
    )
    match = re.fullmatch("".join(parts), name, re.DOTALL)
    return match.groups() if match else (name,)
