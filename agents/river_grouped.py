"""The river application, keeping only the sensors' topics and the daily fluctuations."""

from agents.river import app, extremes, mean, means, ranges, readings, spread, union
from provenance_plugin import Provenance

prov = Provenance(app)
prov.group("fluctuation", union, mean, extremes, spread, discard=[readings, means, ranges])
