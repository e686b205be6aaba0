"""Why some of Keras' tests do not pass. A pattern is sought in a test's name, and in its skip reason."""

import re

HOST_FUNCTIONS = {"cholesky", "det", "eig", "eigh", "lu_factor", "qr", "slogdet", "solve", "svd"}

# These are left out of the count.
EXCLUSIONS = {
    r"Skipped: .*supports? (sparse|ragged)": "Sparse and ragged tensors",
    r"category_encoding.*_sparse$|discretization.*correctness.*_true$": "Sparse and ragged tensors",
    r"::test_export_error$": "Export: the test expects the wording of Keras' own refusal",
    r"(?i)Skipped: (.*jax (errors )?only|.*requires (the )?`?jax|Memory optimization is only)": (
        "JAX's own errors, keys, tracing and state handling"
    ),
}

# These count as failures. Any other failure ends the run with an error.
KNOWN_FAILURES = {
    r"test_backend_consistency_": "Compares signatures exactly, and Stoker's have type annotations",
    r"math_test.*::test_istft\d$": (
        "`istft` inverts the edges exactly, as on JAX, whose edges the test leaves out by name"
    ),
    r"test_arg(max|min)_negative_zero$": "Denormal floats count as zero",
    r"test_steps_per_execution_steps_per_epoch_match_multi_epoch": (
        "An epoch has exactly `steps_per_epoch` steps, not the next multiple of `steps_per_execution`"
    ),
    r"test_quantize_float8$|test_divide_no_nan_gradients$": "Takes gradients only on backends that it names",
    r"test_basics_with_flash_attention$": "Skips every backend but JAX and PyTorch by name",
    r"input_layer_test.*::test_input_basic_sparse$": "Expects `Input(sparse=True)` to be refused",
    r"time_distributed_test.*::test_with_mask_zero$": "Gives Embedding indices that are not whole",
}


def reason_among(reasons, name, why):
    return next(
        (reason for pattern, reason in reasons.items() if re.search(pattern, f"{name}\n{why}", re.M)), None
    )
