"""Turns typed results into tables and drawings, a module or a package for each command.

`views.graph` imports that module when it is first used, so a script that asks for JSON loads none.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cudadiag.views import canary_list as canary_list
    from cudadiag.views import canary_run as canary_run
    from cudadiag.views import compare as compare
    from cudadiag.views import devices as devices
    from cudadiag.views import dtypes as dtypes
    from cudadiag.views import fleet as fleet
    from cudadiag.views import gate as gate
    from cudadiag.views import graph as graph
    from cudadiag.views import history as history
    from cudadiag.views import probe as probe
    from cudadiag.views import tensormap as tensormap
    from cudadiag.views import timeline as timeline
    from cudadiag.views import uuid as uuid
else:

    def __getattr__(name):
        return import_module(f"{__name__}.{name}")
