"""What the backend supports, and what the rest of Stoker learns from Keras as that loads."""

import os

from keras.src import __path__ as _keras_folders
from keras.src.backend.common.name_scope import current_path
from keras.src.backend.config import floatx

from stoker import _core
from stoker._arrays import origins
from stoker._arrays.assumptions import source_code
from stoker._arrays.guard import outgoing, round_trips
from stoker._keras.compat import loading
from stoker._keras.ops.control_flow import is_stepping
from stoker._keras.ops.core import Variable
from stoker._keras.ops.scopes import innermost_scope
from stoker._keras.training.bookkeeping import BOOKKEEPING

SUPPORTS_COMPLEX_DTYPES = True
SUPPORTS_GRADIENT = True
SUPPORTS_RAGGED_TENSORS = False
SUPPORTS_SPARSE_TENSORS = False
# Stoker's own: a model takes SciPy's matrices, and sees them as dense tensors.
SUPPORTS_SPARSE_INPUTS = True
# Keras reads this only to decide whether to call batch hooks on a pool of threads, which would cost
# more than a step does.
IS_THREAD_SAFE = False

loading.require_hook()
_core.set_default_float(floatx)
source_code.frameworks = ("keras",)
source_code.installed += (os.path.join(os.path.dirname(_keras_folders[0]), ""),)
source_code.bookkeeping = BOOKKEEPING
origins.layer_path = current_path
origins.plumbing += tuple(os.path.join(_keras_folders[0], folder, "") for folder in ("ops", "backend"))
round_trips.current_call = innermost_scope
outgoing.is_in_eager_step = is_stepping.get
outgoing.refuse_foreign_calls(_core.Array)
outgoing.refuse_foreign_calls(Variable)
