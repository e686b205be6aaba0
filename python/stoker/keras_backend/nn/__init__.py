"""keras.ops.nn."""

from stoker.keras_backend.nn.activations import *  # noqa: F403
from stoker.keras_backend.nn.attention import *  # noqa: F403
from stoker.keras_backend.nn.convolution import *  # noqa: F403
from stoker.keras_backend.nn.losses import *  # noqa: F403
from stoker.keras_backend.nn.normalization import *  # noqa: F403
from stoker.keras_backend.nn.patches import *  # noqa: F403
