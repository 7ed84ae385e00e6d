"""The name by which old pickles know `Corrupt`."""

from ._identity import Corrupt as Corrupt
