// Exporting a model, and running one from its file.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "array/embedder.h"
#include "callback.h"
#include "convert.h"
#include "export/generalize.h"
#include "graph/print.h"
#include "guard.h"
#include "serve/encoding.h"
#include "serve/model.h"

namespace stoker::python {
namespace {

using nb::literals::operator""_a;

/// An export on its way to a file.
struct Exporter {
  serve::TensorTable tensors;
  serve::Description description;
};

bool may_be_about_sizes(const std::exception& fault) {
  const auto* error = dynamic_cast<const nb::python_error*>(&fault);
  if (error == nullptr) return dynamic_cast<const ValueError*>(&fault) != nullptr;
  // Layers raise whatever they like for a shape. These never mean that.
  const nb::object trace_error = nb::module_::import_("stoker._core").attr("TraceError");
  return error->matches(PyExc_Exception) && !error->matches(PyExc_NotImplementedError) &&
         !error->matches(trace_error);
}

nb::object attribute_value(const ir::Attribute& attribute, DType dtype) {
  return std::visit(
      [&]<class T>(const T& value) -> nb::object {
        if constexpr (std::same_as<T, ir::ElementBits>) {
          return to_ndarray(detail::portable_array({value.data(), {dtype, {}}}, dtype));
        } else if constexpr (std::same_as<T, ir::Combine>) {
          return nb::cast(ir::name_of(value));
        } else if constexpr (std::is_enum_v<T>) {
          return nb::cast(serve::name_of(value));
        } else {
          return nb::cast(value);
        }
      },
      attribute.value);
}

/// (nodes, outputs), as stoker._export.graph reads them.
nb::tuple graph_as_tuples(const ir::Graph& graph) {
  nb::list nodes;
  for (const ir::Node& node : graph.nodes) {
    nb::dict attributes;
    for (const ir::Attribute& attribute : node.attributes)
      attributes[nb::cast(attribute.name)] = attribute_value(attribute, node.spec.dtype);
    nb::list regions;
    for (const auto& region : node.regions) regions.append(graph_as_tuples(*region));
    nodes.append(nb::make_tuple(ir::name_of(node.op), node.inputs,
                                ir::Specs(node.result_specs().begin(), node.result_specs().end()), attributes,
                                regions, node.label, node.origin ? node.origin->layer : std::string()));
  }
  return nb::make_tuple(nodes, graph.outputs);
}

/// `inputs` are C-contiguous NumPy arrays.
std::vector<nb::object> run_model(serve::Model& model, std::string_view function, const nb::list& inputs) {
  std::vector<HostView> views;
  for (const nb::handle input : inputs) views.push_back(view_of(input));
  const auto given = [&](std::size_t i) {
    return serve::Given{views[i].spec.dtype, views[i].spec.shape, views[i].data};
  };
  const auto compiled = [&] {
    const detail::LongWork work;
    return model.compiled_for(model.function(function), views.size(), given);
  }();
  std::vector<nb::object> outputs;
  std::vector<void*> places;
  for (const ArraySpec& spec : compiled->outputs)
    places.push_back(data_of(outputs.emplace_back(empty_ndarray(spec))));
  const detail::LongWork work;
  model.run(*compiled, given, [&](std::size_t i) { return places[i]; });
  return outputs;
}

void bind_description(nb::module_& m) {
  nb::class_<serve::Port>(m, "Port")
      .def(
          "__init__",
          [](serve::Port* self, std::string name, nb::handle dtype, Shape shape) {
            new (self) serve::Port{std::move(name), to_dtype(dtype), std::move(shape)};
          },
          "name"_a, "dtype"_a, "shape"_a)
      .def_ro("name", &serve::Port::name)
      .def_prop_ro("dtype", [](const serve::Port& port) { return name_of(port.dtype); })
      .def_ro("shape", &serve::Port::shape)
      .def_ro("axes", &serve::Port::axes);
  nb::class_<serve::Variant>(m, "Variant")
      .def_prop_ro("ranges",
                   [](const serve::Variant& variant) {
                     std::vector<std::pair<std::int64_t, std::int64_t>> ranges;
                     for (const auto& [least, most] : variant.ranges) ranges.emplace_back(least, most);
                     return ranges;
                   })
      .def_prop_ro("formulas",
                   [](const serve::Variant& variant) {
                     nb::list formulas;
                     for (const auto& [kind, a, b, number] : variant.formulas)
                       formulas.append(nb::make_tuple(serve::name_of(kind), a, b, number));
                     return formulas;
                   })
      .def_prop_ro("graph", [](const serve::Variant& variant) { return graph_as_tuples(variant.graph); })
      .def_ro("tensors", &serve::Variant::tensors)
      .def_ro("updated", &serve::Variant::updated);
  nb::class_<serve::Function>(m, "Function")
      .def_ro("inputs", &serve::Function::inputs)
      .def_ro("outputs", &serve::Function::outputs)
      .def_ro("variants", &serve::Function::variants)
      .def_prop_ro("axes",
                   [](const serve::Function& function) {
                     std::vector<std::string> names;
                     for (const serve::FreeAxis& axis : function.axes) names.push_back(axis.name);
                     return names;
                   })
      .def_prop_ro("steps",
                   [](const serve::Function& function) {
                     std::vector<std::pair<std::int64_t, std::int64_t>> steps;
                     for (const serve::FreeAxis& axis : function.axes)
                       steps.emplace_back(axis.step, axis.remainder);
                     return steps;
                   })
      .def("limits", &serve::limits_text, "axis"_a);
  nb::class_<serve::Tensor>(m, "Tensor")
      .def_ro("name", &serve::Tensor::name)
      .def_prop_ro("role", [](const serve::Tensor& tensor) { return serve::name_of(tensor.role); })
      .def_ro("spec", &serve::Tensor::spec);
  nb::class_<serve::Description>(m, "Description")
      .def_ro("tensors", &serve::Description::tensors)
      .def_ro("functions", &serve::Description::functions)
      .def_ro("notes", &serve::Description::notes);
  nb::class_<serve::ModelFile>(m, "ModelFile")
      .def_ro("description", &serve::ModelFile::description)
      .def_ro("values", &serve::ModelFile::values)
      .def("write", &serve::write_model, "path"_a, nb::call_guard<detail::LongWork>());
}

void bind_exporter(nb::module_& m) {
  nb::class_<Exporter>(m, "Exporter")
      .def(nb::init<>())
      .def(
          "add_variable",
          [](Exporter& exporter, const Variable& variable, std::string name, std::string_view role) {
            for (const serve::Role known :
                 {serve::Role::Weight, serve::Role::State, serve::Role::Optimizer}) {
              if (role == serve::name_of(known))
                return exporter.tensors.add(variable, std::move(name), known);
            }
            throw ValueError("a variable is a weight, state, or the optimizer's");
          },
          "variable"_a, "name"_a, "role"_a)
      .def(
          "add_function",
          [](Exporter& exporter, const std::string& name, const ArrayFunction& function,
             std::vector<serve::Port> inputs, const std::function<std::vector<std::string>()>& output_names,
             std::vector<Shape> branch_points) {
            serve::Function general = serve::generalize(
                watched_for_frozen_values(function),
                {std::move(inputs), may_be_about_sizes, std::move(branch_points)}, exporter.tensors);
            const std::vector<std::string> names = output_names();
            for (std::size_t i = 0; i < general.outputs.size(); ++i) general.outputs[i].name = names.at(i);
            return exporter.description.functions[name] = std::move(general);
          },
          "name"_a, "function"_a, "inputs"_a, "output_names"_a, "branch_points"_a)
      .def(
          "finish",
          [](Exporter& exporter, std::map<std::string, std::string> notes) {
            exporter.description.notes = std::move(notes);
            return exporter.tensors.finish(exporter.description);
          },
          "notes"_a);
}

void raise_os_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const std::filesystem::filesystem_error& error) {
    errno = error.code().value();
    PyErr_SetFromErrnoWithFilename(PyExc_OSError, error.path1().c_str());
  }
}

}  // namespace

void bind_serving(nb::module_ m) {
  nb::register_exception_translator(raise_os_error);
  bind_description(m);
  bind_exporter(m);
  m.attr("FORMAT_VERSION") = serve::kFormatVersion;
  m.attr("NO_LIMIT") = serve::kNoLimit;
  m.def("read", &serve::read_model, "path"_a, nb::call_guard<detail::LongWork>());
  nb::class_<serve::Model>(m, "Model")
      .def(nb::init<serve::ModelFile>(), "file"_a)
      .def_prop_ro("description", &serve::Model::description)
      .def("function", &serve::Model::function, "name"_a, nb::rv_policy::reference_internal)
      .def("run", &run_model, "function"_a, "inputs"_a)
      .def(
          "values_of",
          [](serve::Model& model, const std::vector<std::size_t>& tensors) {
            std::vector<nb::object> values;
            std::vector<void*> places;
            for (const std::size_t tensor : tensors)
              places.push_back(
                  data_of(values.emplace_back(empty_ndarray(model.description().tensors.at(tensor).spec))));
            const detail::LongWork work;
            model.with_tensors([&](const serve::ModelFile& file) {
              for (std::size_t i = 0; i < tensors.size(); ++i)
                file.values[tensors[i]].copy_to(places[i], file.values[tensors[i]].dtype());
            });
            return values;
          },
          "tensors"_a)
      .def("save", &serve::Model::save, "path"_a, nb::call_guard<detail::LongWork>());
}

}  // namespace stoker::python
