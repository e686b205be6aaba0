"""keras.ops.nn."""

from stoker._keras.ops.nn.activations import *  # noqa: F403
from stoker._keras.ops.nn.attention import *  # noqa: F403
from stoker._keras.ops.nn.convolution import *  # noqa: F403
from stoker._keras.ops.nn.losses import *  # noqa: F403
from stoker._keras.ops.nn.normalization import *  # noqa: F403
from stoker._keras.ops.nn.patches import *  # noqa: F403
