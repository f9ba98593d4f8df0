"""Which differences from stored rows are rounding, and how large the others are."""

import numpy as np
import pytest

from dsbuild.writing.derived.differences import FunctionResult, difference

RNG = np.random.default_rng(0)
LATENTS, NOISE = RNG.normal(size=(2, 50, 40)).astype(np.float32)
FIRST = np.arange(40) == 0


def size(stored, values, type_name=None):
    return difference(stored, FunctionResult(values, type_name or values.dtype.name)).size


def cut(values, bits):
    """As a float of so many mantissa bits would hold them."""
    return (values.view(np.uint32) >> (23 - bits) << (23 - bits)).view(np.float32)


@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
def test_rounding_passes_and_a_small_change_does_not_at_any_magnitude(scale):
    assert size(LATENTS * scale, (LATENTS + 1e-6 * NOISE) * scale) == 0
    assert size(LATENTS * scale, LATENTS * 1.0001 * scale) == pytest.approx(1e-4, rel=0.3)


@pytest.mark.parametrize(
    ("dtype", "change"), [("float16", 3e-3), ("float64", 1e-12), ("complex64", 1e-4)]
)
def test_each_type_has_its_own_rounding(dtype, change):
    stored = LATENTS.astype(dtype)
    assert size(stored, stored * (1 + np.finfo(dtype).eps)) == 0
    assert size(stored, stored * (1 + change)) > 0


@pytest.mark.parametrize(("type_name", "bits"), [("torch.bfloat16", 7), ("float8_e4m3fn", 3)])
def test_narrow_floats_have_theirs_only_if_the_stored_rows_were_as_narrow(type_name, bits):
    stored, values = cut(LATENTS, bits), cut(LATENTS * 1.002, bits)
    assert size(stored, values, type_name) == 0
    assert size(stored, values, "float32") > 0
    assert size(LATENTS, stored, type_name) > 0
    assert size(stored, stored * np.where(FIRST, 2, 1).astype(np.float32), type_name) > 0


def test_values_near_zero_may_have_the_rounding_of_their_neighbours():
    stored = np.maximum(LATENTS, 0)
    assert size(stored, stored + np.float32(1e-9)) == 0
    assert size(stored, stored + np.float32(1e-3)) > 0


def test_large_values_hide_no_change_in_small_ones():
    stored = np.where(FIRST, LATENTS * 1e-3, LATENTS * 1e6)
    assert size(stored, np.where(FIRST, stored * 1.01, stored)) > 0
    is_masked = NOISE < 1
    assert size(np.where(is_masked, -1e9, LATENTS), np.where(is_masked, -1e9, LATENTS * 1.01)) > 0


def test_one_changed_value_is_noticed():
    for stored in (LATENTS, LATENTS > 0, (LATENTS * 9).astype(np.int64) + 2**60):
        values = stored.copy()
        values[3, 3] = stored[3, 3] ^ True if stored.dtype.kind in "bi" else stored[3, 3] + 0.01
        assert size(stored, values) > 0


def test_values_that_are_not_finite_must_stay_what_and_where_they_are():
    stored = np.array([np.nan, np.inf, -np.inf, 1, 0])
    assert size(stored, stored.copy()) == 0
    assert size(stored, np.array([np.nan, np.inf, -np.inf, np.nextafter(1, 2), -0.0])) == 0
    assert size(stored, np.array([1, np.inf, np.inf, 1, 0])) == 2 / 4
