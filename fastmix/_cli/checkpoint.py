"""`--checkpoint`: saving the state of a fit periodically, and resuming the same job from it."""

import hashlib
import math
import os
import time
from pathlib import Path
from typing import Any

from fastmix._cli.outputs import annotate_write_errors
from fastmix._estimators.base import Estimator
from fastmix._estimators.exceptions import ModelFileError
from fastmix._estimators.gaussian_mixture import GaussianMixture
from fastmix._estimators.mixture_clustering import MixtureClustering
from fastmix._estimators.serialization import ModelFileContents, open_model_file, write_model_file
from fastmix._io import FileSource
from fastmix._utils.progress import ProgressEvent

# A checkpoint is a model file with this estimator name. Its parameters are "options" and "data",
# and its state is "steps" with "fit" (EM) or "centers" (k-means). These keys are the file format.
CHECKPOINT_TYPE_NAME = "checkpoint"
RECOVERY_HINT = "Delete it to restart the fit, or pass another file to --checkpoint."


class Checkpoint:
    """The checkpoint file of one job, identified by the estimator's `repr` and a data hash."""

    def __init__(
        self, path: str, interval_seconds: float, model: Estimator, source: FileSource
    ) -> None:
        self._path, self._interval_seconds, self._model = path, interval_seconds, model
        self._job_identity = {"options": repr(model), "data": _compute_data_hash(source)}
        self._last_save_time = -math.inf
        self._restored_iterations = 0

    def restore_model(self) -> int:
        """Configure the model to resume from the file, if any. Return the completed iterations."""
        if not os.path.exists(self._path):
            return 0
        state = self._read_state()
        self._restored_iterations = state["steps"]
        remaining_iterations = self._model.get_params()["max_iter"] - self._restored_iterations
        self._model.set_params(max_iter=max(1, remaining_iterations))
        if "centers" in state:
            self._model.set_params(init=state["centers"])
        else:
            try:
                self._restore_mixture(state["fit"])
            except (KeyError, ValueError) as error:
                raise self._create_invalid_file_error() from error
        return self._restored_iterations

    def save_progress(self, event: ProgressEvent) -> None:
        """Save the first iteration over all rows, which ends the search, then once per interval."""
        if time.monotonic() - self._last_save_time < self._interval_seconds:
            return
        state: dict[str, Any] = {"steps": self._restored_iterations + event.iteration}
        if event.snapshot is not None:
            state["fit"] = event.snapshot()._export_state()
        elif event.centers is not None:
            state["centers"] = event.centers
        else:
            return
        contents = ModelFileContents(CHECKPOINT_TYPE_NAME, self._job_identity, state)
        with annotate_write_errors(self._path):
            write_model_file(self._path, contents)
        self._last_save_time = time.monotonic()

    def delete_file(self) -> None:
        """Delete the checkpoint file, if it exists."""
        Path(self._path).unlink(missing_ok=True)

    def _restore_mixture(self, stored_state: dict[str, Any]) -> None:
        if isinstance(self._model, MixtureClustering):
            self._model._resume_from(GaussianMixture()._import_state(stored_state))
        else:
            self._model._import_state(stored_state).set_params(warm_start=True)

    def _read_state(self) -> dict[str, Any]:
        try:
            with open_model_file(self._path) as contents:
                type_name, stored_identity, state = contents
        except ModelFileError as error:
            raise self._create_invalid_file_error() from error
        if type_name != CHECKPOINT_TYPE_NAME:
            raise self._create_invalid_file_error()
        if stored_identity["options"] == _describe_density_job(self._model):
            stored_identity["options"] = self._job_identity["options"]
        for key, expected in self._job_identity.items():
            if stored_identity[key] != expected:
                raise ValueError(
                    f"{self._path} is from a fit with different {key}. {RECOVERY_HINT}"
                )
        return state

    def _create_invalid_file_error(self) -> ValueError:
        return ValueError(f"{self._path} is not a checkpoint, or is corrupt. {RECOVERY_HINT}")


def _describe_density_job(model: Estimator) -> str | None:
    """Return the options of the `-k auto` job whose state a default job can continue."""
    if not isinstance(model, MixtureClustering) or model.n_clusters != "auto":
        return None
    parameters = model.get_params()
    shared_names = parameters.keys() & GaussianMixture().get_params().keys()
    return repr(GaussianMixture("auto", **{name: parameters[name] for name in shared_names}))


def _compute_data_hash(source: FileSource) -> str:
    """Hash the parsed values rather than the files, so that a moved or copied job still resumes.

    Existing checkpoints store this hash, so its input must not change.
    """
    hasher = hashlib.sha256(repr((source.names, source.n_columns, source.weighted)).encode())
    for X, weights in source.map_blocks(lambda block: (block.X, block.weights)):
        hasher.update(X.data)
        if source.weighted and weights is not None:
            hasher.update(weights.data)
    return hasher.hexdigest()
