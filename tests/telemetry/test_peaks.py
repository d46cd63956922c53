import pytest

from tuneoff.telemetry import PeakFlops, Recorder, read_metrics
from tuneoff.telemetry.peaks import data_sheet_peak


@pytest.mark.parametrize(
    ("name", "tflops"),
    [
        ("NVIDIA H100 80GB HBM3", 989),
        ("NVIDIA H100 PCIe", 756),
        ("NVIDIA A100-SXM4-80GB", 312),
        ("NVIDIA A10", 125),
        ("NVIDIA L4", 121),
        ("NVIDIA L40S", 362),
        ("Tesla T4", 65),
    ],
)
def test_a_card_is_not_mistaken_for_one_with_a_similar_name(name, tflops):
    assert data_sheet_peak(name) == PeakFlops(tflops * 1e12, "data sheet")


@pytest.mark.parametrize("name", ["NVIDIA RTX A1000", "NVIDIA T400", "NVIDIA A100-SXM4-40GB MIG 1g.5gb"])
def test_an_unknown_device_has_no_peak(name):
    assert data_sheet_peak(name) is None


@pytest.mark.parametrize(
    ("peak", "counts", "expected"),
    [
        (None, {"tokens": 100}, (None, None)),
        (1e6, {"tokens": 100}, (0.05, "given")),
        (PeakFlops(1e6, "measured"), {"tokens": 100, "computed_tokens": 400}, (0.2, "measured")),
    ],
)
def test_mfu_uses_computed_tokens_and_names_its_peak(path, clock, peak, counts, expected):
    with Recorder(path, clock=clock, device="cpu", peak_flops=peak) as rec:
        rec.flops_per_token = 1000
        clock.tick(2)
        rec.step(**counts)
    (row,) = read_metrics(path)
    assert (row["mfu"], row["mfu_peak"]) == expected
