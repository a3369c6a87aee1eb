"""The choice of instructions for CPUs other than this one."""

import runpy
import sys

import pytest

import tfr_beam
from tfr_beam.kernels.intrinsics import crc_instruction


@pytest.mark.parametrize(
    ("triple", "features", "name"),
    [
        ("arm64-apple-darwin24.0.0", "", "aarch64.crc32cx"),
        ("aarch64-unknown-linux-gnu", "+neon,+crc", "aarch64.crc32cx"),
        ("aarch64-unknown-linux-gnu", "+neon", None),
        ("x86_64-apple-darwin", "", None),
    ],
)
def test_the_checksum_takes_the_cpus_instruction_where_there_is_one(triple, features, name):
    assert (crc_instruction(triple, features, 64) or [None])[0] == name


def test_windows_is_refused_before_a_kernel_can_miss_a_system_call(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(ImportError, match="WSL"):
        runpy.run_path(tfr_beam.__file__)
