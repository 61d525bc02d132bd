"""Files as people and spreadsheets write them give the clean file's totals, or name the cause."""

import re

import numpy as np
import pandas as pd
import pytest

from pmbandit.cli import fitting
from pmbandit.cli.request import MAX_ARMS, Request

CLEAN = "colour,size,visitors,signups\nred,9,1016,22\nred,10,12000,1160\ngrün,9,945,0\n"
TOTALS = {"grün|9": (945, 0), "red|9": (1016, 22), "red|10": (12000, 1160)}
COUNTS = {"rewards": "signups", "trials": "visitors"}
SEMICOLONS = CLEAN.replace(",", ";")
HEADER, BODY = CLEAN.split("\n", 1)


def totals(results):
    sums = results.totals.groupby(fitting.join_levels(results.levels)).sum()
    return {arm: (row["trials"], row["total"]) for arm, row in sums.iterrows()}


SAME = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "spaces and case": " Colour , SIZE,Visitors ,SignUps\n" + BODY.replace(",", " , "),
    "title": 'Signups\nThe 5" banner; week 3, draft,,\n\n' + CLEAN,
    "sep line": "sep=;\n" + SEMICOLONS,
    "quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "break in a name": CLEAN.replace("visitors", '"visitors\n"'),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below": f"{HEADER}\n" + BODY.replace("\n", ",\n"),
    "empty first column": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "header again": CLEAN.replace("grün", f"\ufeff{HEADER}\ngrün"),
    "decomposed letter": CLEAN.replace("ü", "u\u0308"),
    "thousands": CLEAN.replace("1016", '"1,016"').replace("12000", '"12,000"'),
    "dots for thousands": SEMICOLONS.replace("1016", "1.016").replace("12000", "12.000"),
    "other thousands": CLEAN.replace("1016", "1\u202f016").replace("12000", "12'000"),
    "floats": CLEAN.replace("1016", "1016.0").replace("12000", "1.2E+04"),
    "three decimals and an exponent": CLEAN.replace("1016", "1.016E+03"),
    "decimal commas": SEMICOLONS.replace("1016", "1016,00"),
    "wide digits": CLEAN.replace("1016", "１０１６"),
    "two trailing separators below": f"{HEADER}\n" + BODY.replace("\n", ", ,\n").strip(),
    "a long blank row": CLEAN + ",,,,,,\n",
    "a space before a quote": CLEAN.replace(",1016", ', "1,016"'),
    "many trailing separators in one row": CLEAN.replace(",22", ",22" + "," * 30),
    "a note in the margin": CLEAN.replace(",22", ",22,,,,,see me"),
    "short rows": CLEAN.replace("signups", "signups,,").replace(",22", ",22,"),
    "split rows": CLEAN.replace("red,9,1016,22", "red,9,1000,20\nred,9,16,2"),
}


@pytest.mark.parametrize("piece", [1, 10_000])
@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_other_spellings_give_the_same_totals(read, content, piece, monkeypatch):
    monkeypatch.setattr("pmbandit.cli.rows.CHARACTERS_PER_PIECE", piece)
    assert totals(read(content, **COUNTS)) == TOTALS


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        (CLEAN.replace(",", ":"), {"sep": ":"}),
        (CLEAN.replace(",", " "), {"sep": " "}),
        ("\n  " + CLEAN.replace(",", "   ").replace("22\n", "22  \n \n\n "), {"sep": " "}),
        (CLEAN.encode("utf-8-sig"), {"encoding": "utf-8-sig"}),
        (CLEAN.replace("12000", "12.000"), {"thousands": "."}),
        (CLEAN.replace("945", "945.000"), {"decimal": "."}),
        (SEMICOLONS.replace("1016", "1,016"), {"thousands": ","}),
    ],
)
def test_options_settle_what_the_file_does_not(read, content, options):
    assert totals(read(content, **COUNTS, **options)) == TOTALS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "nothing in it"),
        (HEADER, "no rows"),
        (CLEAN.replace("signups", "sales"), "no header has the column 'signups'; row 1 holds"),
        (CLEAN.replace("size", "Visitors"), "row 1: two columns are named 'visitors'"),
        (CLEAN.replace(",", ":"), "give --sep"),
        (CLEAN.encode("cp1252"), "row 4: .*--encoding"),
        (CLEAN.encode("utf-16"), "--encoding utf-16"),
        (CLEAN.replace("1016", "10\x0016"), "row 2: this is not utf-8 text"),
        (CLEAN.replace("1016", "1,016"), "row 2: 'column 5' holds '22', beyond the header"),
        (CLEAN.replace("12000", "12.000"), "row 3: .*'12.000'.*--decimal"),
        (SEMICOLONS.replace("1016", "1,016"), "row 2: .*'1,016'.*--decimal"),
        (CLEAN.replace("1016", '"10,16"'), "row 2: .*whole numbers"),
        (CLEAN.replace("945", "-945"), "row 4: .*whole numbers"),
        ("Title\n\n" + CLEAN.replace(",22", ","), "row 4: 'signups' is empty"),
        (CLEAN.replace(",22", ""), "row 2: 'signups' is empty"),
        (CLEAN.replace("22", "n/a"), "row 2: 'signups' holds 'n/a'"),
        (CLEAN.replace("22", "inf"), "row 2: 'signups' holds 'inf'"),
        (CLEAN.replace("22", "2.2"), "row 2: .*whole counts"),
        (CLEAN.replace("22", "2200"), "row 2: .*more than the row's trials"),
        (CLEAN.replace("grün", ""), "row 4: 'colour' is empty"),
        (CLEAN.replace("grün", "Red"), "row 4: .*'Red', and an earlier row holds 'red'"),
        (CLEAN.replace("grün", "ｒｅｄ."), "row 4: .*an earlier row holds 'red'"),
        (CLEAN.replace("n,9", "n,9.0"), "row 4: .*'9.0', and an earlier row holds '9'"),
        (CLEAN.replace("grün", "#REF!"), "row 4: .*spreadsheet's error"),
        (CLEAN + "Total,all,13961,1182\n", "row 5: .*sum of other rows"),
        (CLEAN.replace("grün", '"grün'), "row 4: a quote is never closed"),
        (CLEAN.replace("red", '"red'), "row 2: .*stray quote"),
        (CLEAN.replace("colour", ""), "row 2: 'column 1' holds 'red', but has no name"),
    ],
)
def test_doubtful_files_name_the_row_and_the_cause(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content, **COUNTS)


def test_rows_of_visitors_with_words_for_rewards(read):
    rows = "when;page;clicked\n1;a;TRUE\n2;a;false\n3;b;Yes\n4;b;1,0\n5;b;0\n"
    assert totals(read(rows, rewards="clicked", factors=("Page",))) == {"a": (2, 1), "b": (3, 2)}
    with pytest.raises(ValueError, match=r"row 2: 'signups' holds '22'.*add --trials"):
        read(CLEAN, rewards="signups", model="hierarchical")
    with pytest.raises(ValueError, match="look like totals; add --trials 'visitors'"):
        read(CLEAN, rewards="signups")
    with pytest.raises(ValueError, match="look like totals; add --trials COL"):
        read(CLEAN.replace("visitors", "x"), rewards="signups", factors=("colour", "size"))


@pytest.mark.parametrize(
    ("rows", "total"),
    [
        ("k,x\na,1.234\na,−2\n", -0.766),
        ('k,x\na,"1,234.5"\na,.5\n', 1235),
        ("k;x\na;1,234\na;0,5\n", 1.734),
        ("k;x\na;1.234\na;0,5\n", 1234.5),
        ("k;x\na;1.234\na;0.5\n", 1.734),
        ("k;x\na;1.234\na;2\n", "row 2: .*give --decimal"),
        ("k;x\na;1,5\na;2,5\na;0.5\n", "row 4: .*other decimal mark"),
    ],
)
def test_decimal_marks(read, rows, total):
    if isinstance(total, str):
        with pytest.raises(ValueError, match=total):
            read(rows, rewards="x", model="normal")
    else:
        assert totals(read(rows, rewards="x", model="normal"))["a"][1] == pytest.approx(total)


def test_stated_thousands_are_checked(read):
    with pytest.raises(ValueError, match="row 2: 'x' holds '1,5'"):
        read("k;x\na;1,5\n", rewards="x", model="normal", thousands=",")


def test_exact_levels_stay_apart_and_numbers_sort_by_value(read):
    rows = "v,y\n10,1\n1.10,0\n1.1,1\nTotal,1\n9,0\n007,1\n"
    arms = fitting.list_arms(read(rows, rewards="y", exact_levels=True))
    assert arms.index.tolist() == ["1.1", "1.10", "007", "9", "10", "Total"]


def test_files_are_matched_by_column_name(read):
    first, second = (
        CLEAN.replace("grün,9,945,0\n", ""),
        "Signups;size;colour;visitors\n0;9;grün;945",
    )
    assert totals(read(first, second, **COUNTS)) == TOTALS
    with pytest.raises(ValueError, match=r"1\.csv: row 1: the factors are 'font', 'colour' here"):
        read(first, second.replace("size", "font"), **COUNTS)


@pytest.mark.slow
def test_pieces_keep_totals_spreads_and_row_numbers(read, monkeypatch):
    monkeypatch.setattr("pmbandit.cli.rows.CHARACTERS_PER_PIECE", 14)
    rng = np.random.default_rng(1)
    rows = pd.DataFrame({"k": rng.choice(["a", "b"], 60), "x": rng.normal(1e6, 1, 60)})
    lines = rows.to_csv(index=False).splitlines()
    text = "\n".join(lines[:20] + [""] * 20 + lines[20:]) + "\n"
    results = read(text, rewards="x", model="normal")
    request = Request((), "x", model="normal")
    seen = fitting.informed_agent(request, results, fitting.list_arms(results)).statistics
    by_arm = rows.groupby("k")["x"]
    np.testing.assert_allclose(seen.total, by_arm.sum())
    np.testing.assert_allclose(seen.squares, by_arm.var() * (by_arm.size() - 1), rtol=1e-6)
    for at in range(10):  # at each place in a piece
        with pytest.raises(ValueError, match=f"row {82 + at}: 'column 3' holds '2'"):
            read(text + "a,1\n" * at + "a,1,2\n", rewards="x", model="normal")


def test_ids_and_too_many_arms_are_refused(read):
    def ids(n):
        return "id,page,y\n" + "".join(f"u{i},{i % 2},1\n" for i in range(n))

    with pytest.raises(ValueError, match="'id' has more than 5,000 different values"):
        read(ids(MAX_ARMS + 1), rewards="y")
    with pytest.raises(ValueError, match="'id' has 200 different values in 200 rows"):
        read(ids(200), rewards="y")
    grid = "a,b,y\n" + "".join(f"{a},{b},1\n" for a in range(80) for b in range(70))
    with pytest.raises(ValueError, match="more than 5,000 arms"):
        read(grid, rewards="y")
    diagonal = "a,b,y\n" + "".join(f"{a},{a},1\n" for a in range(80))
    with pytest.raises(ValueError, match="6,400 combinations"):
        fitting.list_arms(read(diagonal, rewards="y", factors=("a", "b")), untried=True)


def table(text):
    return text.replace(" / ", "\n") + "\n"


NOTES = "variant,visitors,signups,notes / "
DEVICES = "variant,device,visitors,signups / "
PLAIN = "variant,visitors,signups / "
BY_VARIANT = COUNTS | {"factors": ("variant",)}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (NOTES + "A,12,010,310, / B,900,44,ok", "row 2: there are more cells .* in row 3"),
        (NOTES + "B,900,44, / A, 12,010, 310, ", "row 3: there are more cells"),
        (NOTES + "A,12,010,,,,,310 / B,900,44,ok", "row 2: 'column 8' holds '310'"),
        (NOTES + 'B,900,44,, / A,12,010,310,"",', "row 3: there are more cells"),
        (NOTES + 'A,1000,50,x / B,1000,60," / C,1000,70," / D,1000,40,ok', "row 3: a stray quote"),
        (NOTES + 'A,1000,50,"new / B,1000,60,ok / C,1000,70,5" wide', "row 2: a stray quote"),
        ('notes,variant,visitors,signups / ",B,1000,60 / ",C,1000,70', "row 2: a stray quote"),
        (DEVICES + 'A,x,10,5 / B,",10,6 / C,",10,7', "row 3: a stray quote in 'device'"),
    ],
)
def test_slips_in_unused_columns_are_refused(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(table(text), **BY_VARIANT)


def test_a_long_row_is_seen_at_each_place_in_a_piece(read, monkeypatch):
    monkeypatch.setattr("pmbandit.cli.rows.CHARACTERS_PER_PIECE", 12)
    for at in range(8):
        text = NOTES + "B,900,44, / " * at + "A,12,010,310, / B,900,44,"
        with pytest.raises(ValueError, match=f"row {at + 2}: there are more cells"):
            read(table(text), **BY_VARIANT)


def test_very_long_cells_are_read(read):
    text = NOTES + f'A,10,5,{"x" * 5_000_000} / B,10,6 / C,10,7,"{"y" * 5_000_000} / z"'
    assert totals(read(table(text), **BY_VARIANT)) == {"A": (10, 5), "B": (10, 6), "C": (10, 7)}


@pytest.mark.parametrize("piece", [1, 10_000])
def test_cells_of_several_lines_are_read(read, piece, monkeypatch):
    monkeypatch.setattr("pmbandit.cli.rows.CHARACTERS_PER_PIECE", piece)
    text = NOTES + 'A,10,5,"red, big, new, / up 5, then 6, then 7, ok" / "B, / b",10,6 / C,10,7,5"'
    assert totals(read(table(text), **BY_VARIANT)) == {"A": (10, 5), "B,\nb": (10, 6), "C": (10, 7)}


def test_a_missing_cell_between_spaces_is_refused(read):
    with pytest.raises(ValueError, match="row 3: a cell is missing"):
        read("variant visitors signups day\nA  100  5  1\nB       6  2\n", **BY_VARIANT, sep=" ")


def test_text_is_decoded_strictly(read):
    assert "gr\ufffdn|9" in totals(read(CLEAN.replace("ü", "\ufffd"), **COUNTS))
    with pytest.raises(ValueError, match="row 1: its byte-order mark says UTF-8"):
        read("\ufeff" + CLEAN, **COUNTS, encoding="cp1252")
    with pytest.raises(ValueError, match="row 25004: this is not utf-8 text"):
        read(CLEAN.replace("grün", "red,9,1,0\n" * 25_000 + "grün").encode("cp1252"), **COUNTS)
    with pytest.raises(ValueError, match=r"row 1: .*--encoding utf-16"):
        read(HEADER.encode("utf-16-le"), **COUNTS)


A, B = "A,phone,500,25 / A,pc,500,25", "B,phone,500,28 / B,pc,500,32"


@pytest.mark.parametrize(
    ("text", "row"),
    [
        *(
            (f"{DEVICES}{A} / A,{word},1000,50 / {B} / B,{word},1000,60", 4)
            for word in ("Total", "All", "Overall", "Gesamtergebnis", "yhteensä", "")
        ),
        (f"{DEVICES}{A} / {B} / A,Σ,1000,50 / B,Σ,1000,60", 6),
        (f"{DEVICES}A,Σ,1000,50 / {A} / B,Σ,1000,60 / {B}", 2),
        (f"{DEVICES}{A} / A Total,,1000,50 / {B} / B Total,,1000,60", 4),
        (f"{DEVICES}{A} / A Σ,,1000,50 / {B} / B Σ,,1000,60 / Σ,,2000,110", 4),
        (f"{DEVICES}{A} / A,Total,950,50 / {B}", 4),
        (
            PLAIN
            + "A,500,25 / A,500,25 / A Σ,1000,50 / C,9,1 / C Σ,9,1 / B,9,2 / B,8,3 / B Σ,17,5",
            4,
        ),
        (PLAIN + "A,1000,50 / pc,500,25 / tv,500,25 / B,1000,60 / pc,500,28 / tv,500,32", 5),
        (PLAIN + "A,1000,50 / B,1000,60 / 合計,2000,110", 4),
        (PLAIN + "All,2000,110 / A,1000,50 / B,1000,60", 2),
        (PLAIN + "A,1012,50 / B,987,60 / yhteensä,1999,110", 4),
    ],
)
def test_subtotals_are_refused(read, text, row):
    with pytest.raises(ValueError, match=f"row {row}: .*sum of other rows"):
        read(table(text), **BY_VARIANT)
    assert len(read(table(text), **BY_VARIANT, exact_levels=True).totals) > 1


def test_subtotals_of_single_rewards_are_refused(read):
    text = "k,x / a,1.1 / a,2.2 / a Total,3.3 / b,4 / b,0.1 / b Total,4.1"
    with pytest.raises(ValueError, match=r"row 4: .*sum of other rows"):
        read(table(text), rewards="x", model="normal")


@pytest.mark.parametrize(
    "text",
    [
        PLAIN + "A,100,10 / B,200,20 / C,300,30",
        PLAIN + "A,1000,50 / B,1000,60 / control,2000,110",
        PLAIN + "A,3,1 / B,4,1 / C,7,2",
        PLAIN + "A,1013,50 / B,1013,50",
        PLAIN + "A,0,0 / B,0,0 / All,0,0",
        PLAIN + "New,1000,50 / All,2000,111 / Total Care,1000,60",
        f"{DEVICES}{A} / A,tv,1000,47 / {B} / B,tv,1000,63",
        NOTES + "A,10,1,total / A,20,3,total / B,10,2,total",
    ],
)
def test_honest_rows_that_add_up_are_read(read, text):
    expected = sum(int(line.split(",")[-2 - ("notes" in text)]) for line in text.split(" / ")[1:])
    assert read(table(text), **BY_VARIANT).totals["trials"].sum() == expected


def with_column(name, first, second):
    return f'variant,visitors,signups,{name}\nA,1200,31,"{first}"\nB,900,44,"{second}"\n'


@pytest.mark.parametrize(
    "column",
    [
        ("rate", "2.6%", "4.9%"),
        ("rate", "3%", "5%"),
        ("rate", "2,58", "4,89"),
        ("rate", "0.025833333", "0.048888889"),
        ("left", "1169", "856"),
    ],
    ids=str,
)
def test_results_are_factors_only_if_named(read, column):
    with pytest.raises(ValueError, match=f"'{column[0]}' .*name the factors with --factors"):
        read(with_column(*column), **COUNTS)
    assert read(with_column(*column), **COUNTS, factors=("variant", column[0])).levels.shape == (
        2,
        2,
    )


@pytest.mark.parametrize(
    "column",
    [
        ("day", "Mon", "Tue"),
        ("sent", "09:00", "17:00"),
        ("version", "1.2.10", "1.3.11"),
        ("discount", "5%", "10%"),
        ("price", "19.99", "20.10"),
        ("size", "3", "5"),
        ("split", "1/2", "1/3"),
    ],
    ids=str,
)
def test_other_columns_are_factors_by_default(read, column):
    assert read(with_column(*column), **COUNTS).levels.shape == (2, 2)


def test_exponential_refuses_rewards_of_zero(read):
    with pytest.raises(ValueError, match=r"row 3: 'x' holds '0'.*--model revenue"):
        read("k,x\na,5\na,0\n", rewards="x", model="exponential")
    untried = read("k,n,x\na,2,5\nb,0,0\n", rewards="x", trials="n", model="exponential")
    assert totals(untried) == {"a": (2, 5), "b": (0, 0)}


def test_an_unknown_word_is_told_the_known_ones(read):
    with pytest.raises(
        ValueError, match=r"row 2: 'y' holds 'WAHR', .*1, 0, true, false, yes and no"
    ):
        read("k;y\na;WAHR\n", rewards="y")
