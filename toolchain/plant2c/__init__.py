"""From a log of a plant to verified fixed-point C."""

from plant2c.data.logs import read_logs
from plant2c.data.plants import REFERENCE_PLANTS
from plant2c.errors import CheckError, InputError, Plant2cError
from plant2c.graph.ops import Status
from plant2c.models.cnn.family import Cvcnn
from plant2c.models.evaluate import evaluate
from plant2c.models.families import load
from plant2c.models.fuzzy.family import Dcfs, Wm
from plant2c.models.fuzzy.rules import rules
from plant2c.models.narx import Arx, Narx
from plant2c.models.rules.observer import Observer
from plant2c.models.rules.tsk import Tsk
from plant2c.models.states.family import StateSpace
from plant2c.progress import show_progress
from plant2c.verification.check import verify
from plant2c.workflow.auto import Auto, make_model
from plant2c.workflow.build import build
from plant2c.workflow.excite import excite
from plant2c.workflow.export import export
from plant2c.workflow.inspect import inspect
from plant2c.workflow.learner import Learner

__all__ = [
    "REFERENCE_PLANTS",
    "Arx",
    "Auto",
    "CheckError",
    "Cvcnn",
    "Dcfs",
    "InputError",
    "Learner",
    "Narx",
    "Observer",
    "Plant2cError",
    "StateSpace",
    "Status",
    "Tsk",
    "Wm",
    "build",
    "evaluate",
    "excite",
    "export",
    "inspect",
    "load",
    "make_model",
    "read_logs",
    "rules",
    "show_progress",
    "verify",
]
