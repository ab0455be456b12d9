"""Printing the report, which must work however broken the installation is."""

from collections.abc import Iterator

from trunsum.doctor.finding import Finding
from trunsum.errors import UserError


def print_report(device: str | None) -> None:
    """Print the report for `device`, or else the default one. Raise UserError if it has a fault."""
    sections = {
        "Versions": _check_versions(),
        "Extras": _check_extras(),
        "Training": _check_training(device),
        "Decoding": _check_decoding(device),
        "Kernels": _check_kernels(device),
    }
    faulty_subjects = []
    for title, section in sections.items():
        print(title, flush=True)  # if a library crashes Python, the last line shows where
        for finding in _catch_errors(title.lower(), section):
            print(finding, flush=True)
            if finding.is_fault:
                faulty_subjects.append(finding.subject)
    if faulty_subjects:
        raise UserError(f"faults in: {', '.join(dict.fromkeys(faulty_subjects))}")
    print("No fault found.")


def _catch_errors(subject: str, section: Iterator[Finding]) -> Iterator[Finding]:
    try:
        yield from section
    except Exception as error:  # a broken library can raise anything
        yield Finding.from_error(subject, error)


# Each section imports its module when it runs, since that import may be what fails.


def _check_versions() -> Iterator[Finding]:
    from trunsum.doctor.libraries import check_versions

    yield from check_versions()


def _check_extras() -> Iterator[Finding]:
    from trunsum.doctor.libraries import check_extras

    yield from check_extras()


def _check_training(device: str | None) -> Iterator[Finding]:
    from trunsum.doctor.runtime import check_training

    yield from check_training(device)


def _check_decoding(device: str | None) -> Iterator[Finding]:
    from trunsum.doctor.runtime import check_decoding

    yield from check_decoding(device)


def _check_kernels(device: str | None) -> Iterator[Finding]:
    from trunsum.doctor.kernels import check_kernels

    yield from check_kernels(device)
