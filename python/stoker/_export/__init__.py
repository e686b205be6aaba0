"""Exported functions as ONNX. The onnx package is an extra, so it is imported only on demand."""

from stoker._core import serving


def check_onnx(opset_version: int | None = None) -> None:
    """Raises what `write_onnx` would for any model."""
    try:
        import onnx  # noqa: F401
    except ImportError as error:
        raise ImportError(
            'export to ONNX needs the onnx package. Run `pip install onnx`, or use format="stoker".'
        ) from error
    from stoker._export import writing

    writing.check_opset(opset_version)


def write_onnx(file: serving.ModelFile, path: str, name: str, opset_version: int | None = None) -> None:
    check_onnx(opset_version)
    from stoker._export import writing

    writing.write(file, path, name, opset_version)
