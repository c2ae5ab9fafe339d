"""A small image model that pools as Inception-style networks do. Nothing in it is wrong."""

from collections import OrderedDict

from torch import nn


def build():
    layers = OrderedDict(
        stem=nn.Conv2d(3, 16, 3, padding=1),
        relu=nn.ReLU(),
        pool=nn.AvgPool2d(3, stride=2, ceil_mode=True),
        head=nn.Conv2d(16, 8, 1),
    )
    return nn.Sequential(layers).eval()
