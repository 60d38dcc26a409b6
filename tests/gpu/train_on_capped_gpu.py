"""Trains a model whose activations take 4 GiB on a GPU with 1.5 GiB free. With the argument `lms`, LMS is on."""

import ctypes
import sys

import torch

FREE_BYTES = 3 << 29
LAYERS, ROWS, WIDTH = 64, 65536, 256

if sys.argv[1:] == ["lms"]:
    torch.cuda.set_enabled_lms(True)
layers = [layer for _ in range(LAYERS) for layer in (torch.nn.Linear(WIDTH, WIDTH), torch.nn.Tanh())]
model = torch.nn.Sequential(*layers).cuda()
model(torch.randn(8, WIDTH).cuda()).sum().backward()  # Loads cuBLAS and the kernels before the cap.

# The ballast comes from the driver: a tensor would itself be swapped out.
driver = ctypes.CDLL("libcuda.so.1")
free, total, ballast = ctypes.c_size_t(), ctypes.c_size_t(), ctypes.c_uint64()
assert driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)) == 0
if free.value > FREE_BYTES:
    assert driver.cuMemAlloc_v2(ctypes.byref(ballast), ctypes.c_size_t(free.value - FREE_BYTES)) == 0

optimizer = torch.optim.SGD(model.parameters(), lr=1.0)
inputs = torch.randn(ROWS, WIDTH).cuda()
losses = []
for _ in range(3):
    optimizer.zero_grad()
    loss = ((model(inputs) - 0.5) ** 2).mean()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
assert losses[-1] < losses[0], losses
