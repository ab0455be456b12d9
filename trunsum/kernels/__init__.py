"""The fused ops, and the packed batch layout that they read.

Each op has a Triton kernel and a plain PyTorch implementation; `backend` chooses between them.
"""
