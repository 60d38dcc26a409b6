"""torchvision's compiled operators."""

import io

import numpy as np
import pytest
import torch
import torchvision
from comparing import as_numpy, assert_close, assert_equal
from PIL import Image


def test_nms(device):
    corners = torch.rand(300, 2) * 60
    boxes, scores = torch.cat([corners, corners + torch.rand(300, 2) * 30 + 5], 1), torch.rand(300)
    plain, kept = as_numpy(boxes), []
    for index in np.argsort(-scores.numpy()):
        box, others = plain[index], plain[kept]
        shared = (np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])).clip(0).prod(1)
        if not (shared / ((box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(1) - shared) > 0.4).any():
            kept.append(index)
    assert 10 < len(kept) < 300
    assert_equal(torchvision.ops.nms(boxes.to(device), scores.to(device), 0.4), kept)


def test_roi_align(device):
    """On a plane, the mean over a bin is the value at its centre."""
    rows, columns = np.mgrid[:32, :32]
    plane = torch.tensor(3.0 * rows + 5.0 * columns).float().view(1, 1, 32, 32).to(device).requires_grad_()
    pooled = torchvision.ops.roi_align(plane, torch.tensor([[0.0, 4.5, 2.25, 20.5, 14.25]]).to(device), (3, 4))
    centres_y, centres_x = 2.25 + 4 * (np.arange(3) + 0.5), 4.5 + 4 * (np.arange(4) + 0.5)
    assert_close(pooled[0, 0], 3 * centres_y[:, None] + 5 * centres_x, 1e-5)
    pooled.sum().backward()
    assert_close(plane.grad.sum(), 12.0)


@pytest.mark.needs("image_decoding")
@pytest.mark.parametrize(("kind", "tolerance"), [("PNG", 0), ("JPEG", 0.02)])
def test_image_decoding(kind, tolerance):
    rows, columns = np.mgrid[:48, :64]
    encoded = io.BytesIO()
    Image.fromarray(np.stack([rows * 5, columns * 3, rows + columns], -1).astype(np.uint8)).save(encoded, kind)
    decoded = torchvision.io.decode_image(torch.tensor(list(encoded.getvalue()), dtype=torch.uint8))
    assert_close(decoded.permute(1, 2, 0).float(), np.asarray(Image.open(encoded), dtype=float), tolerance)
