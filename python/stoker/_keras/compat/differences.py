"""What the adapter takes from Keras, where versions name it or do it differently."""

import re

from keras.src.backend import common, config

from stoker._keras.compat import versions

_VERSION = versions.installed()

# Whether Keras divides an activity regularizer's result by the batch size.
ACTIVITY_PENALTY_IS_MEAN = _VERSION >= (3, 14)
# The order of gaussian_blur's two sizes and sigmas on Keras' own backends.
BLUR_IS_HEIGHT_FIRST = _VERSION >= (3, 16)

SERIES = versions.text(_VERSION[:2])
# The parts of a run's fingerprint that differ between versions for one and the same model: 3.16 keeps masks
# and `training` out of a model's graph, makes axes positive, and gives losses more options. Others change
# GroupNormalization's autocast, and the form of RandomShear's factors.
VARIES_IN_FINGERPRINTS = re.compile(
    r"^(the number of )?operation|\.calls\[|\.(axis|autocast|[xy]_factor)\b|\.fn_kwargs$"
)

standardize_data_format = (common if _VERSION >= (3, 16) else config).standardize_data_format
