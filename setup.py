"""Package discovery, and the start-up hook's .pth file. Everything else is in pyproject.toml."""

import sys

from setuptools import Distribution, find_packages, setup

if sys.platform == "win32":
    sys.exit("trunsum does not support Windows; use WSL 2")


class EditableDataDistribution(Distribution):
    has_data = Distribution.has_data_files  # an editable install calls it by this name


# `preprocess` is too generic a name for site-packages, so it gets a prefix. The start-up hook is
# also a top-level package, so that importing it does not import trunsum.
setup(
    packages=[
        *find_packages(include=["trunsum", "trunsum.*"]),
        "trunsum_preprocess",
        *(f"trunsum_preprocess.{name}" for name in find_packages("preprocess")),
        "trunsum_startup",
    ],
    package_dir={
        "trunsum": "trunsum",
        "trunsum_preprocess": "preprocess",
        "trunsum_startup": "trunsum/startup",
    },
    package_data={
        "trunsum": ["py.typed"],
        "trunsum.server": ["page.html"],
        "trunsum_preprocess.extract": ["weights.json"],
    },
    # A wheel's purelib directory, a sibling of its data directory, is installed to site-packages.
    data_files=[("../purelib", ["trunsum/startup/trunsum_startup.pth"])],
    distclass=EditableDataDistribution,
)
