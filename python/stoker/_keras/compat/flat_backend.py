"""The plug-in's names as Keras before 3.16 wants them: all in one module."""

from keras_stoker import src as _plugin

_RNN = ("bidirectional_gru", "bidirectional_lstm", "cudnn_ok", "gru", "lstm", "rnn")

globals().update(
    {name: getattr(module, name) for module in (_plugin, _plugin.ops) for name in module.__all__},
    **{name: getattr(_plugin.rnn, name) for name in _RNN},
    random_seed_dtype=_plugin.random.seed_dtype,
)
