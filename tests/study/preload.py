"""What every command would otherwise import and set up for itself."""

import gc
import importlib
import io
import tempfile

import xarray as xr
from matplotlib.figure import Figure

import tests.quicker  # noqa: F401

for module in ("run.runner", "run.cluster", "kinds.offline", "kinds.online", "report.figures"):
    importlib.import_module(f"hrljax.study.{module}")
for module in ("cli", "envs.random", "plots.summaries"):
    importlib.import_module(f"hrljax.{module}")

with tempfile.TemporaryDirectory() as folder:
    xr.Dataset({"x": ("y", [0.0])}).to_netcdf(f"{folder}/x.nc", engine="h5netcdf")
figure = Figure()
figure.add_subplot(xscale="log", xlim=(1, 1e6))
figure.savefig(io.BytesIO())
gc.freeze()
