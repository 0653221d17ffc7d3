import numpy as np
import pytest
import wfdb

from provenance_plugin.demo import patients
from provenance_plugin.errors import ProvenanceError

MICROVOLTS = [0, 500, -250, 1000] * 100


@pytest.fixture
def header(tmp_path):
    wfdb.wrsamp(
        "a",
        fs=250,
        units=["mV"],
        sig_name=["II"],
        d_signal=np.array(MICROVOLTS)[:, None] // 5,
        fmt=["16"],
        adc_gain=[200],
        baseline=[0],
        write_dir=str(tmp_path),
    )
    return tmp_path / "a.hea"


def test_a_record_is_named_by_any_of_its_files_or_its_folder(header):
    names = [header, header.with_suffix(""), header.with_suffix(".dat"), header.parent]
    for paths in [*([name] for name in names), names]:
        assert patients.load(paths) == [("a", 250, MICROVOLTS)]


@pytest.mark.parametrize("encoding", ["ascii", "utf-8-sig", "utf-16"])
def test_a_header_reads_the_same_however_it_was_saved(header, encoding):
    header.write_bytes(header.read_text().replace("\n", "\r\n").encode(encoding))
    assert patients.load([header]) == [("a", 250, MICROVOLTS)]


def test_the_micro_sign_is_not_lost(header):
    header.write_text(header.read_text().replace("200(0)/mV", "0.2(0)/µV"))
    assert patients.load([header]) == [("a", 250, MICROVOLTS)]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("a 1 250 400", "nonsense!", "Cannot read the WFDB record"),
        ("a.dat", "b.dat", "Cannot read the WFDB record"),
        (" 400", " 4000", "Cannot read the WFDB record"),
        (" 400", " 400000000000", "over 4,000,000 samples"),
        (" 250 ", " 25 ", "25 samples a second"),
        ("/mV", "/mmHg", "'mmHg'"),
    ],
)
def test_a_wrong_record_is_refused(header, old, new, message):
    header.write_text(header.read_text().replace(old, new))
    with pytest.raises(ProvenanceError, match=message):
        patients.load([header])


def test_an_empty_header_is_refused(header):
    header.write_text("# only a comment\n")
    with pytest.raises(ProvenanceError, match="it is empty"):
        patients.load([header])


def test_missing_samples_are_refused(header):
    data = header.with_suffix(".dat")
    data.write_bytes(data.read_bytes()[:500] + b"\x00\x80" + data.read_bytes()[502:])
    with pytest.raises(ProvenanceError, match=r"1 missing or impossible samples, from 1\.0 s"):
        patients.load([header])


def test_a_path_without_a_record_is_refused(tmp_path):
    with pytest.raises(ProvenanceError, match="holds no WFDB record"):
        patients.load([tmp_path])
    with pytest.raises(ProvenanceError, match="is not a WFDB record"):
        patients.load([tmp_path / "100"])
