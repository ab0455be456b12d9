"""Builders of workbooks and Parquet files, independent of trunsum's writers."""

import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

SHEET = "xl/worksheets/sheet1.xml"


def save_workbook(path, sheets, hidden=()):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title in hidden else "visible"
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def edit_part(path, name, edit, method=zipfile.ZIP_DEFLATED):
    """Apply `edit` to the XML part `name`, to produce content that openpyxl would not write."""
    with zipfile.ZipFile(path) as archive:
        parts = {part: archive.read(part).decode() for part in archive.namelist()}
    before = parts.get(name, "")
    parts[name] = edit(before)
    assert parts[name] != before
    with zipfile.ZipFile(path, "w", method) as archive:
        for part, content in parts.items():
            archive.writestr(part, content)
    return path


def save_parquet(path, columns, **options):
    pq.write_table(pa.table(columns), path, **options)
    return path
