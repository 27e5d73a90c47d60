"""Tables of stations and times, and the command that fills them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import torchgsp as tg
from tests.saving import advice, save
from torchgsp.cli import main
from torchgsp.files import Source
from torchgsp.files.readings import load_readings
from torchgsp.files.times import as_steps

NAMES, NUMBERS = ["Brest", "Lorient", "T1", "St Malo"], [101, 7, 30, 44]
HOURS = pd.date_range("2024-01-31 12:00", periods=24, freq="h")
TRUTH = (np.arange(4)[:, None] + np.sin(np.arange(24) / 4) + 280).round(3)
VALUES = np.where(np.random.default_rng(1).random(TRUTH.shape) < 0.15, np.nan, TRUTH)
VALUES[:, 5] = np.nan


def wide(stations=NAMES, times=HOURS):
    return pd.DataFrame(VALUES, stations, times)


def long(stations=NAMES, times=HOURS, names=("station", "time", "value")):
    frame = (
        wide(stations, times).rename_axis(names[0]).melt(None, None, *names[1:], ignore_index=False)
    )
    return frame.reset_index()


def without_index(frame):
    return lambda file: frame.to_csv(file, index=False)


WAYS_OF_SAVING = {
    "time in columns": wide().to_csv,
    "time in rows": wide().T.to_csv,
    "numbered stations": wide(NUMBERS).T.to_csv,
    "numbered steps in columns": wide(times=range(24)).to_csv,
    "numbered steps in rows": wide(times=range(24)).T.to_csv,
    "named steps": wide(NUMBERS, [f"hour_{k}" for k in range(24)]).to_csv,
    "all numbers": wide(NUMBERS, range(24)).rename_axis("station").to_csv,
    "times last": without_index(wide().T.assign(time=HOURS)),
    "no times": without_index(wide().T),
    "row numbers": wide().T.reset_index(names="date").to_csv,
    "shuffled, without an hour": wide().T.dropna(how="all").sample(frac=1, random_state=0).to_csv,
    "coordinates": wide().assign(lat=48.5, note="x").to_csv,
    "European": lambda file: wide().T.to_csv(
        file, sep=";", decimal=",", date_format="%d.%m.%Y %H:%M"
    ),
    "American": lambda file: wide().T.to_csv(file, date_format="%m/%d/%y %I:%M %p"),
    "no header": lambda file: wide().T.to_csv(file, header=False),
    "Parquet": wide().T.tz_localize("UTC").to_parquet,
    "workbook": wide().T.to_excel,
    "long": long().to_csv,
    "long, without gaps": without_index(long().dropna().sort_values("time", kind="stable")),
    "long, other names": without_index(long(names="abc")[["b", "a", "c"]]),
    "long, numbers": long(NUMBERS, range(24))[["value", "time", "station"]].to_parquet,
    "long, no header": lambda file: long().to_csv(file, header=False, index=False),
}


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(path, ids=None, columns=None, **options):
    return load_readings(Source(path, columns=columns), ids, **options)[0].arrays


@pytest.mark.parametrize("has_graph", [False, True])
@pytest.mark.parametrize("way", WAYS_OF_SAVING)
def test_every_way_of_saving_gives_the_same_array(way, has_graph):
    with open("readings", "wb") as file:
        WAYS_OF_SAVING[way](file)
    ids = (
        NUMBERS
        if way.endswith(("numbers", "stations", "steps")) and way != "row numbers"
        else NAMES
    )
    (array,) = read("readings", ids if has_graph else None)
    order = range(4) if has_graph else np.nanmean(array, 1).argsort()
    np.testing.assert_array_equal(array[order], VALUES)


@pytest.mark.parametrize(
    ("times", "steps"),
    [
        ("2024-01,2024-02,2024-03,2024-06", [0, 1, 2, 5]),
        ("20240130,20240131,20240202", [0, 1, 3]),
        ("2024-03-31T01:00+01:00,2024-03-31T03:00+02:00,2024-03-31T05:00+02:00", [0, 1, 3]),
        ("2024/1/9 23:59,2024/1/10 1:01,2024/1/10 2:00", [0, 1, 2]),
        ("13/01/2024,12/01/2024,15/01/2024", [1, 0, 3]),
        ("12 Jan 2024 11:00,12 Jan 2024 13:00,12 Jan 2024 14:00", [0, 2, 3]),
        ("December 2023,January 2024,March 2024", [0, 1, 3]),
        ("9:30,9:45,10:15", [0, 1, 3]),
        ("0.5,0,1.5", [1, 0, 3]),
        ("day-10,day-9,day-7", [3, 2, 0]),
        ("1999", [0]),
    ],
)
def test_times_become_steps(times, steps):
    assert as_steps(times.split(","), Source(""), None).tolist() == steps


@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        ("1.5,2,3 / 4,5,6", [(3, 2), (2, 3)]),
        ("date,a / 01/01/2024,1 / 02/01/2024,2 / 03/02/2024,3", [(1, 34), (1, 3)]),
        ("a,b,c / 1,1,0.5 / 1,2,0.5 / 1,3,0.5 / 2,1,0.5", [(2, 3), (3, 2)]),
    ],
)
def test_two_readings_are_both_offered_and_both_work(tmp_path, text, shapes):
    path = save(tmp_path, text)
    assert [read(path, **options).shape[1:] for options in advice(read, path)] == shapes


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,a,b / 0,1,2 / 7,1,2 / 14,1,2 / 24,1,2", "from '14' to '24' is no multiple"),
        ("time,a,b / 0,1,2 / 1,1,2 / 99999999999,1,2", "a time may be wrong"),
        ("time,a,b / 2024-01-01,1,2 / Total,1,2", "'Total' is no time"),
        ("time,a,b / 0,1,2 / 0,1,3", "line 2 has a station and time with another reading"),
        ("time,a,b / 0,1,2 / ,1,3", "line 3 has nothing in the column 'time'"),
        ("time,a,c / 0,1,2", "no node 'c'"),
        ("time,a,b / 0,, / 1,,", "no reading"),
        ("station,time,value / a,dawn,1 / a,dusk,2", "order of the times"),
    ],
)
def test_a_bad_table_names_the_cause(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read(save(tmp_path, text), ["a", "b"])


def run(*arguments):
    assert main(["impute", *arguments, "--device", "cpu", "-o", "out.csv"]) == 0
    return pd.read_csv("out.csv")


def test_a_wide_table_keeps_its_shape_and_gains_marks(capsys):
    Path("edges.csv").write_text("from,to\nBrest,Lorient\nLorient,T1\nT1,St Malo\n")
    wide().T.assign(note="=x").to_csv("in.csv", index_label="time")
    table, graph = run("edges.csv", "in.csv", "--std"), tg.read_graph("edges.csv")
    assert table.columns[:7].tolist() == ["time", *NAMES, "note", "Brest_filled"]
    assert (table.time.tolist(), set(table.note)) == (HOURS.astype(str).tolist(), {"'=x"})

    ids = list(graph.node_ids)
    given = wide().loc[ids].to_numpy()
    expected = tg.sensors.impute(graph, torch.tensor(given), tol=3e-3)
    np.testing.assert_allclose(table[ids].T, expected.values)
    np.testing.assert_allclose(table[[f"{k}_std" for k in ids]].T, expected.std)
    np.testing.assert_array_equal(table[[f"{k}_filled" for k in ids]].T, np.isnan(given))
    np.testing.assert_array_equal(table[ids].T.where(~np.isnan(given)), given)
    assert f"filled {np.isnan(given).sum()} cells" in capsys.readouterr().err


def test_without_a_graph_or_marks():
    wide().to_csv("in.csv", index_label="station")
    table = run("in.csv", "--no-marks")
    assert table.columns.equals(pd.read_csv("in.csv").columns)
    np.testing.assert_allclose(table.iloc[:, 1:], TRUTH, atol=0.3)


def test_the_long_form_gains_the_rows_that_it_lacked():
    Path("places.csv").write_text(
        "station,x\n" + "".join(f"{n},{k}.5\n" for k, n in enumerate(NAMES))
    )
    (given := long().dropna()).to_csv("in.csv", index=False)
    table = run("--features", "places.csv", "in.csv")
    assert table.filled.tolist() == [0] * len(given) + [1] * (4 * 23 - len(given))
    assert table.value[: len(given)].tolist() == given.value.tolist()
    filled = table.pivot(index="station", columns="time", values="value").loc[NAMES]
    np.testing.assert_allclose(filled, np.delete(TRUTH, 5, 1), atol=0.3)
