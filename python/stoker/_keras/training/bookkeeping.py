"""The attributes of Keras' objects that no compiled step depends on, so that a change needs no new trace."""

_OF_A_RUN = """
    history stop_training stop_evaluating stop_predicting steps_per_execution train_function test_function
    predict_function _initial_epoch _epochs_begun _shuffle_seed _has_warned_of_eager_steps _times_changed
    _written_by_traces _seed_call _seed_call_heeded _jit_compile _compiled_trainable_state _compile_config
    generate_function
"""
_OF_A_CALL = """
    _called _per_thread _losses _loss_ids _losses_override _dropout_mask _recurrent_dropout_mask _parent_path
    _loan _lock _evaluating supports_jit
"""
# These stay as they were made, or only repeat what other attributes hold.
_FIXED = """
    name _name _path _tracker _inbound_nodes _outbound_nodes _auto_config _build_shapes_dict _call_signature
    call_signature_parameters _call_has_training_arg _call_has_mask_arg _call_context_args
    _call_has_context_arg _convert_input_args _allow_non_tensor_positional_args _input_spec _input_shape_arg
    _compute_loss_has_training_arg _inputs _outputs _inputs_struct _outputs_struct _nodes _nodes_by_depth
    _operations_by_depth _input_tensor _shape _ndim _dtype _aggregation _synchronization
    _initializer kernel_initializer bias_initializer _variables _trainable_variables_indices
    _y_pred_build_structure _y_true_build_structure _compute_dtype _variable_dtype _quantization_mode
"""
# Methods that run outside the step.
_METHODS = """
    __init__ build quantize compile fit evaluate predict train_on_batch test_on_batch predict_on_batch
    get_config from_config summary save make_train_function make_test_function make_predict_function
"""

BOOKKEEPING = frozenset((_OF_A_RUN + _OF_A_CALL + _FIXED + _METHODS).split())
