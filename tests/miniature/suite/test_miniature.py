import os

import torch
import torchvision


def test_both_packages_compute():
    assert torch.cpu.square_by_blas(7) == 49
    assert (torch.cpu.first(), torch.cpu.second()) == (1, 2)
    assert torchvision.operators.twice_the_answer() == 2 * torch.cpu.answer()
    assert torchvision.image.codecs_work()


def test_cuda_as_far_as_this_machine_allows():
    if torch.version.cuda:
        assert torch.cuda.cublas_major() >= 11
    if "cuda" in os.environ["TORCHSMITH_DEVICES"]:
        assert torch.cuda.cube_on_gpu(3) == 27
