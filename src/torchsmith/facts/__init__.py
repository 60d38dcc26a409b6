"""What is known about CUDA, GPUs and PyTorch releases: data files and their typed loaders."""
