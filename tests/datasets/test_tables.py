import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vduq.datasets import read_table, split_target

CLEAN = "town,rooms,price,sold\nEly,3,1200.5,2024-02-01\nNA,4,,2024-03-15\nSète,5,980.25,2024-12-31\n"
SEMICOLONS = CLEAN.replace(",", ";")
EXPECTED = pd.DataFrame(
    {
        "town": ["Ely", "NA", "Sète"],
        "rooms": [3, 4, 5],
        "price": [1200.5, np.nan, 980.25],
        "sold": pd.to_datetime(["2024-02-01", "2024-03-15", "2024-12-31"]),
    }
)


@pytest.fixture
def read(tmp_path):
    def reader(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, **options)

    return reader


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        SEMICOLONS,
        CLEAN.replace(",", "\t"),
        "\ufeff" + SEMICOLONS,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\n\n" + CLEAN.replace("\n", "\n\n"),
        ",,,\n" + CLEAN + ",,,\n  \n",
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",,", ",N/A,").replace("Ely", '"Ely"'),
    ],
)
def test_files_as_people_save_them(read, content):
    pd.testing.assert_frame_equal(read(content), EXPECTED)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("House prices\n" + CLEAN, {"skip_rows": 1}),
        ("House prices,,,\n" + CLEAN, {"skip_rows": 1}),
        (CLEAN.replace("sold\n", "sold\n,,GBP,\n"), {"units_row": True}),
        (CLEAN + "Total,12,2180.75,\n", {"skip_footer": 1}),
        (CLEAN + "Source: a survey\n", {"skip_footer": 1}),
        (SEMICOLONS.replace(".", ","), {"decimal": ","}),
        (SEMICOLONS.replace("1200", "1,200"), {"thousands": ","}),
        (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        (CLEAN.replace(",,", ",?,"), {"na_values": ["?"]}),
        (EXPECTED.to_csv(index=False, date_format="%d/%m/%Y"), {"date_format": "%d/%m/%Y"}),
    ],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(read, content, options):
    with pytest.raises(ValueError, match=f"table.csv: .*{next(iter(options))}"):
        read(content)
    pd.testing.assert_frame_equal(read(content, **options), EXPECTED)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace(",4,", ",4 or 5,"), "column 'rooms' looks like numbers, but its row 2 holds '4 or 5'"),
        (CLEAN + "Rye,2", "'Rye' has 2 of 4 cells"),
        (CLEAN + "Rye,2,3,4,5", "do not form a table"),
        ("1,2\n3,4\n", "header=False"),
        ("a,a\n1,2\n", "two columns are named 'a'"),
        ("a,b\n", "no rows of data"),
        ("", "empty"),
        ("price\n1\n2\n", "pass sep"),
        (",".join(f"c{number}" for number in range(2001)) + "\n", "the limit is 2,000"),
    ],
)
def test_broken_files_name_the_cause(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_options_for_codes_headers_and_single_columns(read):
    assert read("zip,n\n007,1\n01A,2\n", text_columns=["zip"]).zip.tolist() == ["007", "01A"]
    assert read("1,2\n3,4\n", header=False).to_dict("list") == {"column_1": [1, 3], "column_2": [2, 4]}
    assert read("a,b\nTRUE,1\nfalse,2\nTrue,3\n").a.tolist() == [True, False, True]
    assert read("a,b\nTRUE,1\nNA,2\n").a.tolist() == [True, pd.NA]
    assert len(read("a,b\npart,1\ntotal,2\n", skip_footer=0)) == 2
    assert read("price\n1\n2\n", sep=",").price.tolist() == [1, 2]


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=5), st.sampled_from(",;\t"))
def test_numbers_come_back_exactly(tmp_path_factory, values, sep):
    path = tmp_path_factory.mktemp("table") / "numbers.csv"
    pd.DataFrame({"a": values, "b": "text"}).to_csv(path, sep=sep, index=False)
    assert read_table(path).a.tolist() == values


def test_parquet(tmp_path):
    EXPECTED.to_parquet(tmp_path / "table.parquet")
    pd.testing.assert_frame_equal(read_table(tmp_path / "table.parquet"), EXPECTED)


def test_an_unknown_target_lists_the_columns():
    with pytest.raises(ValueError, match="target names the column 'cost', but the columns are 'town', 'rooms'"):
        split_target(EXPECTED, "cost")
    inputs, target = split_target(EXPECTED, "price", ignore=["sold"])
    assert (list(inputs), target.name) == (["town", "rooms"], "price")
