"""Training steps of small models, which between them time the kernels, the dispatcher, autograd and TorchScript."""

import inspect
import json
import sys
import time

import torch
from torch import nn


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
        "TorchScript": (torch.jit.CompilationUnit(inspect.getsource(many_small_steps)).many_small_steps, (16,)),
    }


def one_small_operator(x):
    """Without autograd, so that nearly all of the time goes to the way from Python to the kernel."""
    x = x.detach()
    for _ in range(5000):
        torch.add(x, x)


def training(model):
    return lambda batch: model(batch).sum().backward()


def serve():
    """Lists the models. Then, for each name on standard input, runs one step on one thread and prints its time."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    steps = {name: (training(model), shape) for name, (model, shape) in cases().items()}
    steps["one small operator"] = (one_small_operator, (1,))
    steps = {name: (step, torch.randn(shape, requires_grad=True)) for name, (step, shape) in steps.items()}
    print(json.dumps(list(steps)), flush=True)
    for line in sys.stdin:
        step, batch = steps[line.strip()]
        started = time.perf_counter()
        step(batch)
        print(time.perf_counter() - started, flush=True)


if __name__ == "__main__":
    serve()
