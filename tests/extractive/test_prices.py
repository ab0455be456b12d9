from datetime import date, datetime

import openpyxl
import pytest
from pyarrow import parquet, table

from trunsum.errors import UserError
from trunsum.extractive.dates import parse_date_column
from trunsum.extractive.prices import read_prices

PRICES = {date(2024, 3, 12): 998.5, date(2024, 3, 14): 1234.5}
EXPORTS = {
    "yahoo": "Date,Open,Close,Adj Close\n2024-03-12,1,1997,998.500000\n"
    "2024-03-13,null,null,null\n2024-03-14,1,2469,1234.500000\n",
    "yfinance": "Price,Close,High\nTicker,ACME,ACME\nDate,,\n"
    "2024-03-12 00:00:00-04:00,998.5,1\n2024-03-14 00:00:00-04:00,1234.5,1\n",
    "yfinance after reset_index": "Date,Close\n,ACME\n2024-03-12,998.5\n2024-03-14,1234.5\n",
    "tidyquant": "date,close,adjusted\n2024-03-12,1997,998.5\n2024-03-14,1234.5,1234.5\n",
    "chinese": "日期,收盘\n2024年3月14日,1234.50\n2024年3月12日,998.50\n",
    "nasdaq": "Date, Close/Last, Volume\n03/14/2024, $1234.50, 7\n03/12/2024, $998.50, 8\n",
    "investing": '\ufeff"Date","Price","Vol."\r\n"Mar 14, 2024","1,234.50","1M"\r\n'
    '"Mar 12, 2024","998.50","2M"\r\n',
    "german": "Acme AG\nDatum;Schlusskurs\n14.03.24;1.234,50 €\n12.03.24;998,50 €\n",
    "french": "Date;Dernier\n14/03/2024;1\u202f234,5\n12/03/2024;998,5\n",
    "pandas": "Date,Close\n1710201600000,998.5\n1710374400000,1234.5\n",
    "twice": "date\tclose\n20240312\t998.5\n20240314\t1'234.50\n20240312\t998.5\n",
}


def read_csv_text(tmp_path, text, **options):
    path = tmp_path / "p.csv"
    path.write_text(text, encoding="utf-8", newline="")
    return read_prices(path, **options)


@pytest.mark.parametrize("site", EXPORTS)
def test_read_prices_accepts_site_exports(tmp_path, site):
    assert list(read_csv_text(tmp_path, EXPORTS[site]).items()) == list(PRICES.items())


@pytest.mark.parametrize(
    "footer",
    [
        "*Close price adjusted for splits.",
        '"Downloaded from Example.com as of 03-14-2024 05:00pm CDT"',
        "\nSource: Example, Inc., 2024, all rights reserved\nEnd of report",
        "Average,1116.5,7\n52-week high,1234.5,",
        "Exported on,2024-03-15",
        "Data as of 2024-03-15,delayed,",
    ],
)
def test_notes_below_table_are_skipped(tmp_path, caplog, footer):
    text = f"Date,Close,Volume\n2024-03-12,998.5,1\n2024-03-14,1234.5,2\n{footer}\n"
    assert read_csv_text(tmp_path, text) == PRICES
    assert "with no date or no price" in caplog.text


def test_read_prices_accepts_xlsx_jsonl_and_parquet(tmp_path):
    workbook = openpyxl.Workbook()
    for row in [("Date", "Close"), *PRICES.items()]:
        workbook.active.append(row)
    workbook.save(tmp_path / "p.xlsx")
    lines = [f'{{"date": "{day}", "close": {close}}}\n' for day, close in PRICES.items()]
    (tmp_path / "p.jsonl").write_text("".join(lines))
    assert read_prices(tmp_path / "p.xlsx") == read_prices(tmp_path / "p.jsonl") == PRICES
    parquet.write_table(
        table({"date": [*PRICES], "close": [*PRICES.values()]}), tmp_path / "p.parquet"
    )
    assert read_prices(tmp_path / "p.parquet") == PRICES


@pytest.mark.parametrize(
    "rows, message",
    [
        ("01/02/2024;1\n01/03/2024;2", "line 2: '01/02/2024' could be 2024-02-01 .dmy. or 2024-01"),
        ("13/02/2024;1\n02/14/2024;2", "line 3: .* day first, as '13/02/2024' is .*line 2"),
        ("17-05-02;1\n17-05-03;2", "line 2: .* or 2017-05-02 .ymd."),
        ("2024-01-02;1\nMay 2024;2", "line 3: 'May 2024' is not a date"),
        ("2024-01-02;1\n2024-13-01;2", "line 3: '2024-13-01' is not a date"),
        ("2024-01-02;1\n45300;2", "line 3: '45300' is not a date"),
        ("2024-01-02;1\n1701011200000;2", "line 3: '1701011200000' is not a date"),
        ("2024-01-02;1\nholiday;2\n2024-01-04;3", "line 3: 'holiday' is not a date"),
        ("2024-01-02;999\n2024-01-03;1,002", "line 3: '1,002' could be 1002 or 1.002"),
        ("2024-01-02;1.5\n2024-01-03;1,6", "line 3: '1,6' is not a price .* decimal point"),
        ("2024-01-02;1\n2024-01-03;0", "line 3: '0' is not a price above zero"),
        ("2024-01-02;1\n2024-01-03;inf", "line 3: 'inf' is not a price"),
        ("2024-01-02;1\n2024-01-02;2", "line 3: a second price for 2024-01-02"),
        ("2024-01-02;1;7\n2024-01-03;2", "line 2: expected 2 columns"),
        ("", "two days, and it has 0"),
    ],
)
def test_invalid_rows_raise_with_location(tmp_path, rows, message):
    with pytest.raises(UserError, match=message):
        read_csv_text(tmp_path, f"Date;Close\n{rows}\n")


def test_options_resolve_unknown_columns_and_ambiguity(tmp_path):
    text = "Tag;Wert\n01/02/2024;1,002\n02/02/2024;1,004\n"
    with pytest.raises(
        UserError, match=r"starts 'Tag;Wert'.*`date_field` and `price_field`"
    ) as error:
        read_csv_text(tmp_path, text)
    assert "--date-field and --price-field" in error.value.format_for_cli()
    fields = {"date_field": "tag", "price_field": "wert"}
    prices = read_csv_text(tmp_path, text, **fields, date_order="dmy", decimal="comma")
    assert prices == {date(2024, 2, 1): 1.002, date(2024, 2, 2): 1.004}


@pytest.mark.parametrize(
    "text",
    [
        "2024-03-04T23:30:00-05:00",
        "4-MAR-2024 23:30:00.00",
        "Mon, 04 Mar 2024 23:30:00 EST",
        "2024/03/04 11:30 PM",
        "4.3.2024 23:30",
    ],
)
def test_parsed_date_ignores_time_zone(text):
    assert parse_date_column([("a", text)], "dmy") == [datetime(2024, 3, 4, 23, 30)]
