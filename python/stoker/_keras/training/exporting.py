"""A model's steps, traced with their free axes, and its variables: what either format is made from."""

import dataclasses
import inspect
import json
import warnings
from collections.abc import Callable
from typing import Any

from keras.src.backend.common.keras_tensor import KerasTensor
from keras.src.trainers.data_adapters.data_adapter_utils import pack_x_y_sample_weight

from stoker import _core
from stoker._arrays.nests import to_nest
from stoker._arrays.trees import Structure, flatten, flatten_arrays
from stoker._core import serving
from stoker._keras.patches import seeding
from stoker._keras.patches.export import is_exporting
from stoker._keras.text.strings import WrongKindError, strings_in
from stoker._keras.training import signatures
from stoker._keras.training.building import build
from stoker._keras.training.signatures import Spec
from stoker._keras.training.size_branches import branch_points
from stoker._keras.training.steps import Step, StepFunction, _suspected_layers, who_looked


def variables_by_role(model: Any, with_optimizer: bool) -> dict[str, list[Any]]:
    weights = {id(weight) for weight in model.weights}
    optimizer = getattr(model, "optimizer", None) if with_optimizer else None
    return {
        "weight": list(model.weights),
        "state": [variable for variable in model.variables if id(variable) not in weights],
        "optimizer": list(optimizer.variables) if optimizer else [],
    }


def _refuse_text(model: Any) -> NotImplementedError:
    names = ("TextVectorization", "StringLookup", "Hashing", "HashedCrossing")
    layers = [
        repr(x.name) for x in model._flatten_layers() if any(c.__name__ in names for c in type(x).mro())
    ]
    return NotImplementedError(
        "export: a file holds no strings, so the vocabulary or hashing of "
        f"{' and '.join(layers) or 'the model'} cannot go with it. Export the part of the model that takes "
        "and gives numbers, and keep the words from layer.get_vocabulary() beside it."
    )


def _numbered(structure: Structure, first: int = 0) -> str:
    return json.dumps(to_nest(structure.unflatten(range(first, first + structure.num_leaves))))


def _symbolic(specs: Any) -> Any:
    leaves, structure = flatten(specs)
    return structure.unflatten(KerasTensor(spec.shape, spec.dtype) for spec in leaves)


def _as_traced(predict: serving.Variant, x: Any, *others: Any) -> Any:
    """A symbolic batch of sizes that the model is known to take. Targets and weights follow the outputs."""
    nodes, outputs = predict.graph
    shapes = [[spec.shape for spec in results] for _, _, results, *_ in nodes]
    inputs = [shapes[i][0] for i, (op, *_) in enumerate(nodes) if op == "parameter"]

    def sized(nest: Any, known: list[Any]) -> Any:
        specs, structure = flatten(nest)
        for i, spec in enumerate(specs):
            like = dict(enumerate(known[min(i, len(known) - 1)]))
            specs[i] = Spec(
                spec.dtype, tuple(like.get(j) if n is None else n for j, n in enumerate(spec.shape))
            )
        return _symbolic(structure.unflatten(specs))

    return pack_x_y_sample_weight(
        sized(x, inputs), *(sized(y, [shapes[i][0] for i in outputs]) for y in others)
    )


class Export:
    def __init__(self, model: Any, input_signature: Any) -> None:
        self._model = model
        self._exporter = serving.Exporter()
        self._notes: dict[str, str] = {}
        given = None if input_signature is None else signatures.to_specs(input_signature)
        arguments = signatures.arguments_of(model) if given is None else given
        arguments = arguments if isinstance(arguments, list | tuple) else [arguments]
        # Several may be the arguments of `call`, or else the list that is its one argument.
        taken = [
            name for name in inspect.signature(model.call).parameters if name not in ("training", "mask")
        ]
        self._spreads = 1 < len(arguments) <= len(taken) and not signatures.graph_of(model)
        self._inputs = arguments[0] if len(arguments) == 1 else list(arguments)
        self._names = signatures.input_names(model, self._inputs)
        if any(spec.dtype == "string" for spec in flatten(self._inputs)[0]):
            raise _refuse_text(model)
        is_stateful = any(getattr(layer, "stateful", False) for layer in model._flatten_layers())
        declared = self._with_declared_batch() if given is None else self._inputs
        self._inputs = declared if is_stateful else self._inputs
        try:
            self._add_predict()
        except ValueError as error:
            if declared == self._inputs:
                raise
            self._inputs = declared
            self._add_predict()
            warnings.warn(f"The file takes only the batch size of the model's Input. {error}", stacklevel=4)

    def _with_declared_batch(self) -> Any:
        specs, structure = flatten(self._inputs)
        graph = signatures.graph_of(self._model)
        shapes = [tuple(x.shape) for x in flatten(graph._inputs_struct)[0] if x is not None] if graph else []
        if len(shapes) != len(specs):
            return self._inputs
        return structure.unflatten(
            dataclasses.replace(x, shape=s) for x, s in zip(specs, shapes, strict=True)
        )

    def _add_predict(self) -> None:
        model = self._model
        data = pack_x_y_sample_weight(self._inputs)
        if not self._spreads:
            build(model, "predict", lambda: _symbolic(data))
        function = StepFunction(model, "predict")
        step = function.alone
        if self._spreads:
            options = {"training": False} if model._call_has_training_arg else {}
            step, data = Step(function, lambda arguments: model(*arguments, **options)), self._inputs
        self._predict, self._outputs = self._add(
            "predict", step._traced, data, self._names, signatures.output_names
        )
        self._notes["inputs"] = _numbered(flatten(self._inputs)[1])
        self._notes["outputs"] = _numbered(self._outputs)

    def add_training(self, target_signature: Any, weight_signature: Any) -> None:
        model = self._model
        model._assert_compile_called("export(training=True)")
        ports = self._predict.outputs
        outputs = self._outputs.unflatten(
            Spec(port.dtype, tuple(None if n < 0 else n for n in port.shape)) for port in ports
        )
        y = signatures.to_specs(target_signature)
        y = signatures.default_targets(model, outputs, [port.name for port in ports]) if y is None else y
        parts = {"x": self._inputs, "y": y, "sample_weight": signatures.to_specs(weight_signature)}
        names = list(self._names)
        for argument, nest in parts.items():
            specs, structure = flatten(nest)
            self._notes[argument] = _numbered(structure, 0 if argument == "x" else len(names))
            if argument != "x":
                own = [spec.name or (argument if len(specs) == 1 else None) for spec in specs]
                for name in signatures.names_of(nest, own, argument):
                    names.append(signatures.unused(name, names))
        data = pack_x_y_sample_weight(*parts.values())
        seeding.apply_latest(model)
        build(model, "train", lambda: _as_traced(self._predict.variants[0], *parts.values()))
        step = StepFunction(model, "train").alone
        self._add("train", step._traced, data, names, signatures.output_names)

    def _add(
        self,
        name: str,
        step: Callable[[Any], Any],
        data: Any,
        names: list[str],
        name_outputs: Callable[[Any, Any], list[str]],
    ) -> tuple[serving.Function, Structure]:
        """Gives the function, and the structure of its outputs."""
        specs, structure = flatten(data)
        returned: list[Structure] = []

        def traced(arrays: Any) -> list[_core.Array]:
            token = is_exporting.set(True)
            try:
                result = step(structure.unflatten(arrays))
            finally:
                is_exporting.reset(token)
            if strings_in(result):
                raise _refuse_text(self._model)
            outputs, nesting = flatten_arrays(result)
            if returned and returned[0] != nesting:
                raise NotImplementedError(
                    "export: the model's outputs must nest alike for all sizes of input."
                )
            returned[:] = [nesting]
            return outputs

        shapes = [[-1 if n is None else n for n in spec.shape] for spec in specs]
        ports = list(map(serving.Port, names, [spec.dtype for spec in specs], shapes))

        def output_names() -> list[str]:
            return name_outputs(self._model, returned[0].unflatten(range(returned[0].num_leaves)))

        try:
            function = self._exporter.add_function(name, traced, ports, output_names, [])
            if points := branch_points(function, traced):
                function = self._exporter.add_function(name, traced, ports, output_names, points)
        except _core.TraceError as error:
            raise NotImplementedError(
                f"export: {who_looked(error) or _suspected_layers(self._model)} needs Python while the "
                f"model runs, and a file holds no code. {error}"
            ) from error
        except WrongKindError as error:
            raise _refuse_text(self._model) from error
        except Exception as error:
            if returned or isinstance(error, NotImplementedError):
                raise
            given = ", ".join(f"{n!r} as {s.dtype}{s.shape}" for n, s in zip(names, specs, strict=True))
            remedy = "input_signature" if name == "predict" else "target_signature"
            raise ValueError(
                f"export cannot trace the model's {name} step with {given}, where None is a free axis such "
                f"as the batch. Give the shapes and dtypes that it takes, with {remedy}. It raised: {error}"
            ) from error
        return function, returned[0]

    def finish(self) -> serving.ModelFile:
        for role, variables in variables_by_role(self._model, "y" in self._notes).items():
            for variable in variables:
                self._exporter.add_variable(variable.cell, variable.path, role)
        return self._exporter.finish(self._notes)
