"""Peers with code of their own. These import PyTorch or Triton, so a family imports one only to race it."""
