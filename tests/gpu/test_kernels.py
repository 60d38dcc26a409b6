"""PyTorch's own kernels, against NumPy. The larger size takes the paths that go through CUB."""

import numpy as np
import pytest
import torch
from comparing import as_numpy, assert_close, assert_equal

sizes = pytest.mark.parametrize("size", [1000, 1_500_000])


@pytest.mark.parametrize("name", ["exp", "log", "sin", "tanh", "sqrt", "abs"])
def test_elementwise(device, name):
    values = torch.rand(10_001) * 3 + 0.1
    assert_close(getattr(torch, name)(values.to(device)), getattr(np, name)(as_numpy(values)), 1e-5)


@pytest.mark.parametrize("dim", [0, 1])
def test_reductions(device, dim):
    values = torch.randn(301, 517)
    moved, expected = values.to(device), as_numpy(values)
    assert_close(moved.sum(dim), expected.sum(dim))
    assert_close(moved.var(dim), expected.var(dim, ddof=1))
    assert_equal(moved.argmax(dim), expected.argmax(dim))
    assert_close(moved.softmax(dim), np.exp(expected) / np.exp(expected).sum(dim, keepdims=True))


def test_random(device):
    normal = torch.randn(200_000, device=device)
    assert abs(normal.mean().item()) < 0.02 and abs(normal.std().item() - 1) < 0.02
    counts = np.histogram(as_numpy(torch.rand(200_000, device=device)), bins=10, range=(0, 1))[0]
    assert_close(counts, np.full(10, 20_000), 0.05)
    order = as_numpy(torch.randperm(100_000, device=device))
    assert_equal(np.sort(order), np.arange(100_000))
    assert (order == np.arange(100_000)).sum() < 20
    torch.manual_seed(0)
    assert_equal(torch.randn(200_000, device=device), normal)


@sizes
def test_sort(device, size):
    values = torch.randn(size)
    ordered, indices = values.to(device).sort()
    assert_equal(ordered, np.sort(as_numpy(values)))
    assert_equal(values[indices.cpu()], ordered)


@sizes
def test_topk(device, size):
    values = torch.randn(4, size // 4)
    largest, indices = values.to(device).topk(37)
    assert_equal(largest, -np.sort(-as_numpy(values))[:, :37])
    assert_equal(values.gather(1, indices.cpu()), largest)


@sizes
@pytest.mark.parametrize("dtype", [torch.int64, torch.float32, torch.uint8])
def test_unique(device, size, dtype):
    values = torch.randint(200, (size,)).to(dtype)
    actual = torch.unique(values.to(device), sorted=True, return_inverse=True, return_counts=True)
    expected = np.unique(values.numpy(), return_inverse=True, return_counts=True)
    for index in range(3):
        assert_equal(actual[index], expected[index])


@sizes
@pytest.mark.parametrize("dtype", [torch.bool, torch.float32])
def test_nonzero(device, size, dtype):
    values = (torch.rand(10, size // 10) < 0.3).to(dtype)
    assert_equal(torch.nonzero(values.to(device)), np.argwhere(values.numpy()))


@sizes
def test_cumsum(device, size):
    values = torch.randint(-50, 100, (size,))
    assert_equal(values.to(device).cumsum(0), values.numpy().cumsum())
    assert_close(values.double().view(10, -1).to(device).cumsum(1), values.numpy().reshape(10, -1).cumsum(1), 1e-12)


@sizes
def test_masked_scatter(device, size):
    target, mask, source = torch.randn(size), torch.rand(size) < 0.6, torch.randn(size)
    expected = target.numpy().copy()
    expected[mask.numpy()] = source.numpy()[: int(mask.sum())]
    assert_equal(target.to(device).masked_scatter(mask.to(device), source.to(device)), expected)


@pytest.mark.parametrize("count", [500, 20_000])
@pytest.mark.parametrize("by_frequency", [False, True])
def test_embedding_gradient(device, count, by_frequency):
    indices, upstream = torch.randint(300, (count,)), torch.randn(count, 16)
    weight = torch.randn(300, 16).to(device).requires_grad_()
    output = torch.nn.functional.embedding(indices.to(device), weight, scale_grad_by_freq=by_frequency)
    output.backward(upstream.to(device))
    expected = np.zeros((300, 16))
    np.add.at(expected, indices.numpy(), upstream.numpy())
    if by_frequency:
        expected /= np.maximum(np.bincount(indices.numpy(), minlength=300), 1)[:, None]
    assert_close(weight.grad, expected)


def test_embedding_bag_gradient(device):
    indices, upstream = torch.randint(300, (2000, 4)), torch.randn(2000, 16)
    bags = torch.nn.EmbeddingBag(300, 16, mode="sum").to(device)
    bags(indices.to(device)).backward(upstream.to(device))
    expected = np.zeros((300, 16))
    np.add.at(expected, indices.numpy().ravel(), upstream.numpy().repeat(4, axis=0))
    assert_close(bags.weight.grad, expected)


def test_torchscript(device):
    """On a GPU, the fuser compiles this with NVRTC after the first few calls."""
    unit = torch.jit.CompilationUnit("def gate(x, y):\n    return torch.sigmoid(x * y + x) * torch.tanh(y) + 2.0\n")
    x, y = torch.randn(64, 64), torch.randn(64, 64)
    expected = np.tanh(as_numpy(y)) / (1 + np.exp(-as_numpy(x * y + x))) + 2
    for _ in range(4):
        assert_close(unit.gate(x.to(device), y.to(device)), expected)


@pytest.mark.gpu
@pytest.mark.needs("jiterator")
def test_kernels_compiled_at_run_time():
    from torch.cuda.jiterator import _create_jit_fn

    x, y = torch.randn(5000), torch.randn(5000)
    kernel = _create_jit_fn("template <typename T> T blend(T x, T y) { return x * y - 3 * y; }")
    assert_close(kernel(x.cuda(), y.cuda()), x * y - 3 * y)
    assert_close(torch.lgamma(x.abs().cuda() + 1), torch.lgamma(x.abs() + 1))
