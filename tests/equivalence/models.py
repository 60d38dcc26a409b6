"""Training steps of small models, which between them time the kernels, the dispatcher, autograd and TorchScript."""

import time

import torch
from torch import nn

REPEATS = 30


def many_small_steps(x):
    for _ in range(500):
        x = torch.tanh(x) * 0.5 + x.mean()
    return x


def cases():
    convolutions = [nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(32, 64, 3)]
    recurrent = nn.LSTM(64, 128, num_layers=2)
    return {
        "perceptron": (nn.Sequential(nn.Linear(512, 1024), nn.GELU(), nn.Linear(1024, 512)), (256, 512)),
        "convolutional": (nn.Sequential(*convolutions), (8, 3, 64, 64)),
        "recurrent": (lambda x: recurrent(x)[0], (50, 16, 64)),
        "transformer": (nn.TransformerEncoderLayer(128, 4, 256), (64, 16, 128)),
        "small operators": (many_small_steps, (16,)),
        "TorchScript": (torch.jit.script(many_small_steps), (16,)),
    }


def time_all():
    """The quickest of many steps on one thread. The models take turns, so that a busy moment spoils no one of them."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    steps = {name: (model, torch.randn(shape, requires_grad=True)) for name, (model, shape) in cases().items()}
    quickest = dict.fromkeys(steps, float("inf"))
    for _ in range(REPEATS):
        for name, (model, batch) in steps.items():
            started = time.perf_counter()
            model(batch).sum().backward()
            quickest[name] = min(quickest[name], time.perf_counter() - started)
    return quickest
