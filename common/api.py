"""The public names of `common`, which docs/api.md describes. They stay here in every release."""

from common.batching.feed import in_batches, look_up
from common.cli import main
from common.config import load_config, overridden
from common.data.load import dataset_from_arrays, load_dataset
from common.data.types import Dataset
from common.errors import InputError, Interrupted, TrainingError
from common.fields import BELOW_ONE, NOT_NEGATIVE, POSITIVE, SHARE, UP_TO_ONE, Fields, one_of
from common.inference.exports import export
from common.inference.page import write_page
from common.inference.predictor import Predictor, open_model
from common.inference.searching import VideoFolder
from common.nn.dropout import Dropout
from common.nn.layers import Inputs, Sizes, TransformerBlock, WordVectors
from common.nn.numerics import masked_mean
from common.nn.weights import apply, apply_in_training
from common.runs.evaluation import evaluate
from common.runs.experiment import train_and_evaluate
from common.scoring.metrics import Protocol
from common.scoring.predictions import Located
from common.scoring.ranking import rank_windows
from common.spans import fraction_to_clip, iou
from common.sweeps.plan import Sweep
from common.training.checkpoints import read_memory
from common.training.loop import fit
from common.training.memory import Memory
from common.training.method import Method, Recipe
from common.training.objective import Applied, ModelObjective
from common.training.prediction import map_rows, validation
from common.training.run import Hooks, Run, Task
from common.training.sentences import sentence_recipe

__all__ = [
    "Applied",
    "BELOW_ONE",
    "Dataset",
    "Dropout",
    "Fields",
    "Hooks",
    "InputError",
    "Inputs",
    "Interrupted",
    "Located",
    "Memory",
    "Method",
    "ModelObjective",
    "NOT_NEGATIVE",
    "POSITIVE",
    "Predictor",
    "Protocol",
    "Recipe",
    "Run",
    "SHARE",
    "Sizes",
    "Sweep",
    "Task",
    "TrainingError",
    "TransformerBlock",
    "UP_TO_ONE",
    "VideoFolder",
    "WordVectors",
    "apply",
    "apply_in_training",
    "dataset_from_arrays",
    "evaluate",
    "export",
    "fit",
    "fraction_to_clip",
    "in_batches",
    "iou",
    "load_config",
    "load_dataset",
    "look_up",
    "main",
    "map_rows",
    "masked_mean",
    "one_of",
    "open_model",
    "overridden",
    "rank_windows",
    "read_memory",
    "sentence_recipe",
    "train_and_evaluate",
    "validation",
    "write_page",
]
