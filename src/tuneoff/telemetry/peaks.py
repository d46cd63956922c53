"""The peak speed that model FLOPs utilisation (MFU) is a share of."""

import math
import re
from dataclasses import dataclass
from typing import Literal

from tuneoff.errors import InputError


@dataclass(frozen=True)
class PeakFlops:
    """One device's peak, and where the figure comes from, which every row with an MFU repeats."""

    flops_per_second: float
    source: Literal["data sheet", "measured", "given"] = "given"

    def __post_init__(self) -> None:
        if not isinstance(self.flops_per_second, int | float) or not 0 < self.flops_per_second < math.inf:
            raise InputError(f"A peak is a positive number of FLOPs a second, not {self.flops_per_second!r}.")


# 16-bit matrix TFLOPS without sparsity: half of what NVIDIA's recent sheets print in large type.
# The first entry whose words are all in the device's name wins, so variants come before their family.
_DENSE_TFLOPS = {
    "GB200": 2500,
    "B200": 2250,
    "H200 NVL": 835,
    "H200": 989,
    "GH200": 989,
    "H100 NVL": 835,
    "H100 PCIE": 756,
    "H100": 989,
    "A100": 312,
    "A800": 312,
    "A40": 149.7,
    "A30": 165,
    "A10": 125,
    "L40S": 362,
    "L4": 121,
    "V100 PCIE": 112,
    "V100": 125,
    "T4": 65,
    "MI300X": 1307,
}


def data_sheet_peak(device_name: str) -> PeakFlops | None:
    """The maker's peak for a device. None if it is not listed, or is a MIG slice of a card."""
    words = set(re.findall(r"[A-Z0-9]+", device_name.upper()))
    if "MIG" in words:
        return None
    for card, tflops in _DENSE_TFLOPS.items():
        if words.issuperset(card.split()):
            return PeakFlops(tflops * 1e12, "data sheet")
    return None
