"""The changes to Keras that the training loop needs."""

import functools
from collections.abc import Callable
from typing import Any

from keras.src import utils
from keras.src.layers import BatchNormalization
from keras.src.losses import loss
from keras.src.models import Functional
from keras.src.trainers.compile_utils import MetricsList
from keras.src.utils import rng_utils

from stoker._arrays.trees import arranged_like
from stoker._keras.patches import lanes, seeding


def _matching_keys(standardize: Callable[..., Any]) -> Callable[..., Any]:
    """Keras takes an OrderedDict's arrays by position, whatever their keys."""

    @functools.wraps(standardize)
    def standardize_by_key(model: Any, inputs: Any) -> Any:
        return standardize(model, arranged_like(model._inputs_struct, inputs))

    return standardize_by_key


def install() -> None:
    Functional._standardize_inputs = _matching_keys(Functional._standardize_inputs)
    utils.set_random_seed = rng_utils.set_random_seed = seeding.noting_the_call(rng_utils.set_random_seed)
    loss.reduce_weighted_values = lanes.masking_losses(loss.reduce_weighted_values)
    MetricsList.update_state = lanes.weighting_metrics(MetricsList.update_state)
    BatchNormalization._moments = lanes.masking_moments(BatchNormalization._moments)
