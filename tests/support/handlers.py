import gc
import sys
from contextvars import copy_context


class Handler:
    """Stands in for a signal handler, at one of the places in a call where Python can run one.

    Python drops what a handler raises in a finalizer, or while it closes a generator. No program could catch that, so
    this one then runs again at the next place, as a person would press Ctrl-C again.
    """

    def __init__(self, action, point, monkeypatch):
        self.place = None  # where it ran, unless the call ended first
        self._action, self._places_left, self._raised = action, point, None
        self._profile = self._watch  # kept, since Python 3.11 may call a profiler that it has just let go of
        monkeypatch.setattr(sys, "unraisablehook", self._run_again_if_dropped)

    def during(self, call):
        self._own_files = (__file__, call.__code__.co_filename)
        gc.disable()  # a collection would add places, according to what ran before
        sys.setprofile(self._profile)
        try:
            copy_context().run(call)  # A block that an interrupt strands would else stay in every later call's context.
        finally:
            sys.setprofile(None)
            self._raised = None
            gc.enable()

    def _watch(self, frame, event, argument):
        if event not in ("call", "c_return") or frame.f_code.co_filename in self._own_files:
            return
        if self._places_left:
            self._places_left -= 1
            return
        sys.setprofile(None)
        self.place = (event, frame.f_code.co_name)
        try:
            self._action()
        except BaseException as error:
            self._raised = error
            raise

    def _run_again_if_dropped(self, unraisable):
        if self._raised is not None and unraisable.exc_value is self._raised:
            self.place = None
            sys.setprofile(self._profile)
