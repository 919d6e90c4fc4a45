"""Pretrained networks, whose embedding can be joined to the default features."""
