import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse

from dcmm_monai.errors import UserError
from dcmm_monai.images.limits import MAX_REGIONS
from dcmm_monai.images.matrix import load_matrix

CLEAN = np.array([[0, 5, 1.5, 900], [5, 0, 0, 7], [1.5, 0, 0, 3], [900, 7, 3, 0]])
NAMES = ("Left insula", "Right insula", "Précuneus", "Pons")
NAMED = pd.DataFrame(CLEAN, NAMES, NAMES)
UPPER = NAMED.where(~np.tri(4, k=-1, dtype=bool))
SERIES = np.random.default_rng(0).normal(size=(30, 6))
BARE = NAMED.where(np.tri(4, k=-1, dtype=bool))


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (NAMED.to_csv(), NAMES),
        (NAMED.to_csv(index=False), NAMES),
        (NAMED.to_csv(header=False), NAMES),
        (NAMED.to_csv(index_label="region", sep="\t"), NAMES),
        (NAMED.to_csv(index_label=False, sep=" "), NAMES),
        ("\ufeffSubject 7;;;;\r\n;;;;\r\n" + NAMED.to_csv(sep=";", decimal=",", lineterminator="\r\n"), NAMES),
        (UPPER.to_csv(), NAMES),
        (UPPER.T.to_csv(header=False, index=False, lineterminator=",\n"), ()),
        (UPPER.T.to_csv(index=False, lineterminator=",\n"), NAMES),
        *(
            (triangle.to_csv(header=header, index=index), NAMES if header or index else ())
            for triangle in (BARE, BARE.T)
            for header in (False, True)
            for index in (False, True)
        ),
        (",,,,\n" + NAMED.to_csv(header=False, index=False, lineterminator=",\n"), ()),
        (UPPER.to_csv(header=False, index=False), ()),
        (UPPER.T.to_csv(header=False, index=False, na_rep="NA"), ()),
        (pd.DataFrame(CLEAN).to_csv(), ()),
        (pd.DataFrame(CLEAN).to_csv(index=False), ()),
        (NAMED.mask(np.eye(4, dtype=bool)).to_csv(header=False, index=False), ()),
        (NAMED.to_csv(header=False, index=False, lineterminator=",\n"), ()),
        ("# tool 3\n  Inf  5 1.5e0  900 \n  0 NaN 0 7\n0 0 1 3\n0 0 0 -Inf\n\n", ()),
    ],
)
def test_text_as_it_is_saved(tmp_path, text, names):
    (tmp_path / "a.CSV").write_bytes(text.encode())
    matrix = load_matrix(tmp_path / "a.CSV")
    assert np.array_equal(matrix.values, CLEAN)
    assert matrix.regions == names


def test_binary_formats(tmp_path):
    np.save(tmp_path / "a.npy", np.tril(CLEAN))
    scipy.io.savemat(
        tmp_path / "a.mat", {"sc": CLEAN, "names": np.array(NAMES, object), "xyz": np.ones((4, 3)), "n": 4}
    )
    scipy.io.savemat(tmp_path / "sparse.mat", {"sc": scipy.sparse.csc_array(CLEAN)})
    for path in tmp_path.iterdir():
        assert np.array_equal(load_matrix(path).values, CLEAN)
    assert load_matrix(tmp_path / "a.mat").regions == NAMES


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("a.txt", lambda path: np.savetxt(path, CLEAN[:3]), "3 × 4, not square"),
        ("a.txt", lambda path: np.savetxt(path, CLEAN[:, :3]), "4 × 3, not square"),
        ("a.txt", lambda path: path.write_bytes(b"0 1 1\n1 0 1\n1 1"), "row 3 .* 2 values"),
        ("a.txt", lambda path: path.write_bytes(b"0 1 1\n1 0 l\n1 1 0"), "row 2 .*'l' is not a number"),
        ("a.txt", lambda path: path.touch(), "no matrix"),
        ("a.txt", lambda path: path.write_bytes(b"0\t1,196\t5\n1,196\t0\t7\n5\t7\t0"), "thousands or decimals"),
        ("a.txt", lambda path: path.write_bytes(b"0 1 1\n#VALUE! 0 1\n1 1 0"), "regions 2 and 1 is missing"),
        ("a.txt", lambda path: np.savetxt(path, SERIES.T), "6 × 30, not square. Time series need a column"),
        ("a.txt", lambda path: np.savetxt(path, SERIES[:, :3]), "30 × 3, not square"),
        ("a.txt", lambda path: np.savetxt(path, np.corrcoef(SERIES)[:, :20]), "holds a 20 × 20 matrix"),
        ("a.csv", lambda path: pd.DataFrame(SERIES).rename(index="r{}".format).to_csv(path), "rows are named"),
        ("a.npy", lambda path: np.save(path, np.where(SERIES[3, 1] == SERIES, np.nan, SERIES)), "point 4 of region 2"),
        ("a.csv", lambda path: NAMED[::-1].to_csv(path), "different orders"),
        ("a.npy", lambda path: np.save(path, np.where(CLEAN == 7, np.nan, CLEAN)), "regions 2 and 4"),
        ("a.npy", lambda path: np.save(path, np.eye(4)), "no connections"),
        ("a.npy", lambda path: np.save(path, np.ones((MAX_REGIONS + 1,) * 2, bool)), "limit"),
        ("a.mat", lambda path: scipy.io.savemat(path, {"sc": CLEAN, "fc": CLEAN}), "2 matrices.*sc, fc"),
    ],
)
def test_refusals(tmp_path, name, write, cause):
    write(tmp_path / name)
    with pytest.raises(UserError, match=f"{name}: .*{cause}"):
        load_matrix(tmp_path / name)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_other_encodings(tmp_path, encoding):
    NAMED.to_csv(tmp_path / "a.txt", sep="\t", encoding=encoding)
    matrix = load_matrix(tmp_path / "a.txt")
    assert np.array_equal(matrix.values, CLEAN) and matrix.regions == NAMES


def test_time_series_are_read_as_their_correlations(tmp_path):
    table = pd.DataFrame(SERIES, columns=list("abcdef")).assign(c=0.1)
    expected = table.corr().fillna(0).to_numpy() * (1 - np.eye(6))
    expected[2] = expected[:, 2] = 0
    np.save(tmp_path / "a.npy", table.assign(c=np.nan))
    scipy.io.savemat(tmp_path / "a.mat", {"series": table.to_numpy()})
    np.savetxt(tmp_path / "a.1D", table, delimiter="\t", header="10\t#11")
    table.to_csv(tmp_path / "named.csv", index=False)
    table.set_axis(2.5 * np.arange(30)).to_csv(tmp_path / "timed.csv", index_label="time")
    table.set_axis(range(6), axis=1).to_csv(tmp_path / "numbered.csv")
    for path in tmp_path.iterdir():
        np.testing.assert_allclose(load_matrix(path).values, expected, atol=1e-12)
    assert load_matrix(tmp_path / "named.csv").regions == load_matrix(tmp_path / "timed.csv").regions == tuple("abcdef")


@pytest.mark.parametrize("regions", [25, 40])
def test_a_1d_file_holds_time_series_whatever_its_shape(tmp_path, regions):
    np.savetxt(tmp_path / "a.1D", series := np.random.default_rng(0).normal(size=(25, regions)))
    expected = pd.DataFrame(series).corr() - np.eye(regions)
    np.testing.assert_allclose(load_matrix(tmp_path / "a.1D").values, expected, atol=1e-12)
