"""A write-lock authority for agents that share one tree."""

__version__ = "0.2.0"

TYPE_CHECKING = False  # Importing it from `typing` would load that module, which takes a while.
if TYPE_CHECKING:
    from ._api import *  # noqa: F403
else:
    # The names are loaded when one is first used. A coding agent's hook starts at each tool call, and mostly needs none
    # of them.
    def __getattr__(name: str) -> object:
        if name == "__all__" or name[:1].isupper():
            from . import _api

            globals().update({public: getattr(_api, public) for public in ("__all__", *_api.__all__)})
        if name not in globals():
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        __getattr__("__all__")
        return sorted(globals())


del TYPE_CHECKING
