"""Convolutions, recurrent layers and training."""

import copy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from comparing import as_numpy, assert_close


def outputs_and_gradients(module, inputs):
    inputs = inputs.clone().requires_grad_()
    output = module(inputs)
    output = output[0] if isinstance(output, tuple) else output
    (output.float() ** 2).sum().backward()
    return output, [output, inputs.grad] + [parameter.grad for parameter in module.parameters()]


def compare_with_cpu(module, inputs, dtype=torch.float32, tolerance=1e-3):
    output, actual = outputs_and_gradients(copy.deepcopy(module).to("cuda", dtype), inputs.to("cuda", dtype))
    for index, expected in enumerate(outputs_and_gradients(module, inputs)[1]):
        assert_close(actual[index], expected, tolerance)
    return output


def test_convolution(device):
    images, filters = torch.randn(2, 3, 12, 12), torch.randn(5, 3, 3, 3)
    expected = sum(
        np.einsum("nchw,fc->nfhw", as_numpy(images)[:, :, i : i + 10, j : j + 10], as_numpy(filters)[:, :, i, j])
        for i in range(3)
        for j in range(3)
    )
    assert_close(torch.nn.functional.conv2d(images.to(device), filters.to(device)), expected)


def test_recurrent_layer(device):
    layer, steps = torch.nn.RNN(6, 8), torch.randn(5, 3, 6)
    input_weight, hidden_weight, input_bias, hidden_bias = map(as_numpy, layer.parameters())
    hidden = np.zeros((3, 8))
    for step in as_numpy(steps):
        hidden = np.tanh(step @ input_weight.T + input_bias + hidden @ hidden_weight.T + hidden_bias)
    assert_close(layer.to(device)(steps.to(device))[1][0], hidden)


@pytest.mark.gpu
@pytest.mark.needs("cudnn")
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-3), (torch.float16, 1e-2)])
def test_cudnn_convolution(dtype, tolerance):
    images = torch.randn(4, 16, 20, 20)
    assert torch.backends.cudnn.is_acceptable(images.to("cuda", dtype))
    layers = torch.nn.Sequential(torch.nn.Conv2d(16, 32, 3, padding=1), torch.nn.ConvTranspose2d(32, 8, 3, stride=2))
    compare_with_cpu(layers, images, dtype, tolerance)


@pytest.mark.gpu
@pytest.mark.needs("cudnn")
@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_cudnn_recurrent_layers(kind):
    output = compare_with_cpu(getattr(torch.nn, kind)(16, 32, num_layers=2, bidirectional=True), torch.randn(7, 4, 16))
    assert "Cudnn" in output.grad_fn.name()


def test_resnet18_learns(device):
    model = torchvision.models.resnet18(num_classes=4).to(device)
    images, labels = torch.randn(8, 3, 32, 32).to(device), (torch.arange(8) % 4).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.005, momentum=0.5)
    losses = []
    for _ in range(8):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 4, losses


@pytest.mark.gpu
@pytest.mark.needs("lms")
def test_large_model_support_trains_what_does_not_fit():
    def train(*arguments):
        script = Path(__file__).with_name("train_on_capped_gpu.py")
        return subprocess.run([sys.executable, "-I", str(script), *arguments], capture_output=True, text=True)

    without = train()
    assert without.returncode != 0 and "out of memory" in without.stderr
    with_lms = train("lms")
    assert with_lms.returncode == 0, with_lms.stderr
