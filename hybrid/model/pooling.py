"""From token vectors to a text's."""

from torch import nn


class Pooling(nn.Module):
    pass
