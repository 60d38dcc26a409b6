import numpy as np
import torch


def as_numpy(value):
    if not isinstance(value, torch.Tensor):
        return np.asarray(value)
    value = value.detach().cpu()
    return (value.double() if value.is_floating_point() else value).numpy()


def assert_close(actual, expected, tolerance=1e-4):
    """The tolerance is relative to the largest expected value."""
    actual, expected = as_numpy(actual), as_numpy(expected)
    assert actual.shape == expected.shape
    assert np.isfinite(expected).all() and np.abs(expected).max() > 0
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def assert_equal(actual, expected):
    actual, expected = as_numpy(actual), as_numpy(expected)
    assert actual.shape == expected.shape
    np.testing.assert_array_equal(actual, expected)
