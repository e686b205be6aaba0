// cuDNN's graph API. Each operation runs as it is written, so the graph itself must be right. Whether cuDNN
// has a kernel for it is a question for the real library, which a test asks about the graphs in
// STAND_IN_GRAPH_LOG.
#include <algorithm>
#include <array>
#include <cstring>
#include <fstream>
#include <numeric>
#include <span>

#include "dnn.h"

using namespace stand_in;  // NOLINT(google-build-using-namespace)

namespace {

struct Setting {
  cudnnBackendAttributeType_t type;
  std::vector<std::int64_t> values;
};

struct Node {
  cudnnBackendDescriptorType_t kind;
  std::map<int, Setting> settings;
  bool is_final = false;

  const std::vector<std::int64_t>& all(int attribute) const {
    require(settings.contains(attribute), CUDA_ERROR_INVALID_VALUE, "a required attribute is set");
    return settings.at(attribute).values;
  }
  std::int64_t operator[](int attribute) const { return all(attribute).at(0); }
  const Node& node(int attribute) const { return at((*this)[attribute]); }
  static Node& at(std::int64_t address) { return *std::bit_cast<Node*>(address); }
};

Node& live_node(void* handle) { return live(static_cast<Node*>(handle)); }

std::size_t size_of(cudnnBackendAttributeType_t type) {
  const std::set wide{CUDNN_TYPE_HANDLE, CUDNN_TYPE_INT64, CUDNN_TYPE_VOID_PTR,
                      CUDNN_TYPE_BACKEND_DESCRIPTOR};
  return wide.contains(type) ? 8 : type == CUDNN_TYPE_BOOLEAN ? 1 : 4;
}

/// As [kind, [[attribute, type, values], ...]], in JSON.
std::string written(const Node& node) {
  std::string settings;
  for (const auto& [attribute, setting] : node.settings) {
    if (setting.type == CUDNN_TYPE_HANDLE) continue;
    std::string values;
    for (const std::int64_t value : setting.values) {
      values += values.empty() ? "" : ",";
      values +=
          setting.type == CUDNN_TYPE_BACKEND_DESCRIPTOR ? written(Node::at(value)) : std::to_string(value);
    }
    settings += settings.empty() ? "[" : ",[";
    settings += std::to_string(attribute) + "," + std::to_string(setting.type) + ",[" + values + "]]";
  }
  return "[" + std::to_string(node.kind) + ",[" + settings + "]]";
}

using Index = std::array<std::int64_t, 4>;

struct Tensor {
  Index shape{}, strides{};
  cudnnDataType_t type;
  std::vector<float> values;  // row-major

  explicit Tensor(const Node& node) : type(static_cast<cudnnDataType_t>(node[CUDNN_ATTR_TENSOR_DATA_TYPE])) {
    std::ranges::copy(node.all(CUDNN_ATTR_TENSOR_DIMENSIONS), shape.begin());
    std::ranges::copy(node.all(CUDNN_ATTR_TENSOR_STRIDES), strides.begin());
  }

  std::int64_t size() const { return shape[0] * shape[1] * shape[2] * shape[3]; }
  std::int64_t bytes() const { return size() * (type == CUDNN_DATA_FLOAT ? 4 : 2); }
  std::int64_t stored_at(const Index& i) const {
    return i[0] * strides[0] + i[1] * strides[1] + i[2] * strides[2] + i[3] * strides[3];
  }
  /// An axis of extent 1 is broadcast.
  float& operator[](const Index& i) {
    std::int64_t place = 0;
    for (int axis = 0; axis < 4; ++axis) place = place * shape[axis] + (shape[axis] > 1 ? i[axis] : 0);
    return values[place];
  }
  void for_each(const auto& visit) const {
    for (Index i{}; i[0] < shape[0]; ++i[0]) {
      for (i[1] = 0; i[1] < shape[1]; ++i[1]) {
        for (i[2] = 0; i[2] < shape[2]; ++i[2]) {
          for (i[3] = 0; i[3] < shape[3]; ++i[3]) visit(i);
        }
      }
    }
  }
};

float rounded(float x, cudnnDataType_t type) {
  return type == CUDNN_DATA_HALF       ? float{__half(x)}
         : type == CUDNN_DATA_BFLOAT16 ? float{__nv_bfloat16(x)}
                                       : x;
}

float pointwise(std::int64_t mode, float x, float b, float t) {
  switch (mode) {
    case CUDNN_POINTWISE_ADD: return x + b;
    case CUDNN_POINTWISE_SUB: return x - b;
    case CUDNN_POINTWISE_MUL: return x * b;
    case CUDNN_POINTWISE_DIV: return x / b;
    case CUDNN_POINTWISE_EXP: return std::exp(x);
    case CUDNN_POINTWISE_LOG: return std::log(x);
    case CUDNN_POINTWISE_CMP_GE: return x >= b ? 1 : 0;
    case CUDNN_POINTWISE_BINARY_SELECT: return t != 0 ? x : b;
    default: breach(CUDA_ERROR_NOT_SUPPORTED, "the stand-in knows the pointwise mode");
  }
}

/// One execution of a graph.
class Run {
 public:
  Run(cudnnHandle_t handle, const Node& graph, const Node& arguments) : graph_(graph) {
    std::map<std::int64_t, void*> given;
    const auto& ids = arguments.all(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
    for (std::size_t i = 0; i < ids.size(); ++i)
      given[ids[i]] = std::bit_cast<void*>(arguments.all(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS).at(i));
    for (const Node* node : tensors_of(graph)) {
      if (node->settings.contains(CUDNN_ATTR_TENSOR_IS_VIRTUAL)) continue;
      const auto found = given.extract((*node)[CUDNN_ATTR_TENSOR_UNIQUE_ID]);
      require(!found.empty(), CUDA_ERROR_INVALID_VALUE, "each tensor that is not virtual has a pointer");
      if (node->settings.contains(CUDNN_ATTR_TENSOR_IS_BY_VALUE)) {
        tensors_.emplace(node, *node).first->second.values = {*static_cast<float*>(found.mapped())};
      } else {
        ranges_.emplace(node, aligned_range(handle, found.mapped(), Tensor(*node).bytes()));
      }
    }
    require(given.empty(), CUDA_ERROR_INVALID_VALUE, "each pointer is for a tensor of the graph");
  }

  static std::set<const Node*> tensors_of(const Node& graph) {
    std::set<const Node*> found;
    for (const std::int64_t operation : graph.all(CUDNN_ATTR_OPERATIONGRAPH_OPS)) {
      for (const auto& [attribute, setting] : Node::at(operation).settings) {
        if (const Node& node = Node::at(setting.values[0]); node.kind == CUDNN_BACKEND_TENSOR_DESCRIPTOR)
          found.insert(&node);
      }
    }
    return found;
  }

  void compute() {
    for (const std::int64_t address : graph_.all(CUDNN_ATTR_OPERATIONGRAPH_OPS)) {
      const Node& op = Node::at(address);
      switch (op.kind) {
        case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR: multiply(op); break;
        case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR: map(op); break;
        case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR: reduce_rows(op); break;
        default: transpose(op);
      }
    }
  }

 private:
  Tensor& read(const Node& node) {
    const auto [found, is_new] = tensors_.emplace(&node, node);
    Tensor& x = found->second;
    if (!is_new) return x;
    require(ranges_.contains(&node), CUDA_ERROR_INVALID_VALUE,
            "a virtual tensor is written before it is read");
    with_elements(x.type, ranges_.at(&node), [&](const auto* stored) {
      x.for_each([&](const Index& i) { x.values.push_back(stored[x.stored_at(i)]); });
    });
    return x;
  }

  void write(const Node& node, const auto& element) {
    Tensor& y = tensors_.emplace(&node, node).first->second;
    y.for_each([&](const Index& i) { y.values.push_back(rounded(element(i), y.type)); });
    if (!ranges_.contains(&node)) return;
    const float fault = machine().planned_failures.contains("library arithmetic") ? 1 : 0;
    with_elements(y.type, ranges_.at(&node), [&](auto* stored) {
      y.for_each([&](const Index& i) { stored[y.stored_at(i)] = y[i] + fault; });
    });
  }

  void multiply(const Node& op) {
    Tensor a = read(op.node(CUDNN_ATTR_OPERATION_MATMUL_ADESC));
    Tensor& b = read(op.node(CUDNN_ATTR_OPERATION_MATMUL_BDESC));
    const Node& c = op.node(CUDNN_ATTR_OPERATION_MATMUL_CDESC);
    require(
        a.shape[3] == b.shape[2] && Tensor(c).shape == Index{a.shape[0], a.shape[1], a.shape[2], b.shape[3]},
        CUDA_ERROR_INVALID_VALUE, "the shapes of a product agree");
    for (float& x : a.values) x = rounded(x, b.type);
    write(c, [&](const Index& i) {
      const float* const row = &a[{i[0], i[1], i[2], 0}];
      const float* const column = &b[{i[0], i[1], 0, i[3]}];
      float sum = 0;
      for (std::int64_t k = 0; k < a.shape[3]; ++k) sum += row[k] * column[k * b.shape[3]];
      return sum;
    });
  }

  void map(const Node& op) {
    const Node& how = op.node(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
    const std::int64_t mode = how[CUDNN_ATTR_POINTWISE_MODE];
    const Node& y = op.node(CUDNN_ATTR_OPERATION_POINTWISE_YDESC);
    if (mode == CUDNN_POINTWISE_GEN_INDEX)
      return write(
          y, [axis = how[CUDNN_ATTR_POINTWISE_AXIS]](const Index& i) { return static_cast<float>(i[axis]); });
    Tensor& x = read(op.node(CUDNN_ATTR_OPERATION_POINTWISE_XDESC));
    const auto operand = [&](int attribute) {
      return op.settings.contains(attribute) ? &read(op.node(attribute)) : &x;
    };
    Tensor& b = *operand(CUDNN_ATTR_OPERATION_POINTWISE_BDESC);
    Tensor& t = *operand(CUDNN_ATTR_OPERATION_POINTWISE_TDESC);
    write(y, [&](const Index& i) { return pointwise(mode, x[i], b[i], t[i]); });
  }

  void reduce_rows(const Node& op) {
    Tensor& x = read(op.node(CUDNN_ATTR_OPERATION_REDUCTION_XDESC));
    const bool adds = op.node(CUDNN_ATTR_OPERATION_REDUCTION_DESC)[CUDNN_ATTR_REDUCTION_OPERATOR] ==
                      CUDNN_REDUCE_TENSOR_ADD;
    write(op.node(CUDNN_ATTR_OPERATION_REDUCTION_YDESC), [&](const Index& i) {
      const std::span row(&x[i], x.shape[3]);
      return adds ? std::accumulate(row.begin(), row.end(), 0.0F) : std::ranges::max(row);
    });
  }

  /// A reshape sees the same memory through other strides.
  void transpose(const Node& op) {
    Tensor& x = read(op.node(CUDNN_ATTR_OPERATION_RESHAPE_XDESC));
    const Node& y = op.node(CUDNN_ATTR_OPERATION_RESHAPE_YDESC);
    const auto swapped = [](const Index& i) { return Index{i[0], i[1], i[3], i[2]}; };
    require(Tensor(y).shape == swapped(x.shape) && Tensor(y).strides == swapped(x.strides),
            CUDA_ERROR_NOT_SUPPORTED, "the stand-in's only reshape swaps the last two axes");
    write(y, [&](const Index& i) { return x[swapped(i)]; });
  }

  const Node& graph_;
  std::map<const Node*, Range> ranges_;
  std::map<const Node*, Tensor> tensors_;
};

const Node& graph_of(const Node& plan) {
  return plan.node(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).node(CUDNN_ATTR_ENGINE_OPERATION_GRAPH);
}

/// As the real one does, a gradient stores its scores in 16 bits.
std::int64_t workspace_of(const Node& plan) {
  std::int64_t bytes = 256;
  for (const std::int64_t address : graph_of(plan).all(CUDNN_ATTR_OPERATIONGRAPH_OPS)) {
    if (const Node& op = Node::at(address); op.kind == CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR)
      bytes = std::max(bytes, 256 + Tensor(op.node(CUDNN_ATTR_OPERATION_RESHAPE_YDESC)).bytes());
  }
  return bytes;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t kind, void** handle) {
  return status_of("cudnnBackendCreateDescriptor", [&] { *handle = create(Node{kind}); });
}

cudnnStatus_t cudnnBackendDestroyDescriptor(void* handle) {
  return status_of("cudnnBackendDestroyDescriptor", [&] { retire(handle); });
}

cudnnStatus_t cudnnBackendSetAttribute(void* handle, cudnnBackendAttributeName_t attribute,
                                       cudnnBackendAttributeType_t type, std::int64_t count,
                                       const void* values) {
  return status_of("cudnnBackendSetAttribute", [&] {
    Node& node = live_node(handle);
    require(!node.is_final, CUDA_ERROR_INVALID_VALUE, "a finalized descriptor is not changed");
    Setting& setting = node.settings[attribute] = {type, std::vector<std::int64_t>(count)};
    for (std::int64_t i = 0; i < count; ++i) {
      std::memcpy(&setting.values[i], static_cast<const char*>(values) + i * size_of(type), size_of(type));
      require(type != CUDNN_TYPE_BACKEND_DESCRIPTOR || live(&Node::at(setting.values[i])).is_final,
              CUDA_ERROR_INVALID_VALUE, "a descriptor is finalized before another takes it");
    }
  });
}

cudnnStatus_t cudnnBackendFinalize(void* handle) {
  return status_of("cudnnBackendFinalize", [&] {
    Node& node = live_node(handle);
    node.is_final = true;
    if (node.kind != CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) return;
    forbid_during_capture();
    count("cuDNN plans");
    std::ofstream(setting("STAND_IN_GRAPH_LOG", "/dev/null"), std::ios::app)
        << written(graph_of(node)) << "\n";
  });
}

/// The heuristic's first suggestion is not deterministic.
cudnnStatus_t cudnnBackendGetAttribute(void* const handle, cudnnBackendAttributeName_t attribute,
                                       cudnnBackendAttributeType_t, std::int64_t most, std::int64_t* count,
                                       void* values) {
  return status_of("cudnnBackendGetAttribute", [&] {
    const Node& node = live_node(handle);
    require(node.is_final && most > 0, CUDA_ERROR_INVALID_VALUE,
            "a descriptor is finalized before it is read");
    const auto fill = [&](std::int64_t i, cudnnBackendDescriptorType_t kind,
                          std::map<int, Setting> settings) {
      Node& filled = live_node(static_cast<void**>(values)[i]);
      require(filled.kind == kind && !filled.is_final, CUDA_ERROR_INVALID_VALUE,
              "a result goes to a new descriptor of its kind");
      filled = {kind, std::move(settings), true};
    };
    *count = 1;
    switch (attribute) {
      case CUDNN_ATTR_ENGINEHEUR_RESULTS:
        for (*count = 0; *count < std::min<std::int64_t>(most, 2); ++*count) {
          fill(
              *count, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
              {{CUDNN_ATTR_ENGINE_GLOBAL_INDEX, {CUDNN_TYPE_INT64, {*count}}},
               {CUDNN_ATTR_ENGINE_OPERATION_GRAPH, node.settings.at(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH)}});
        }
        break;
      case CUDNN_ATTR_ENGINECFG_ENGINE: fill(0, CUDNN_BACKEND_ENGINE_DESCRIPTOR, node.settings); break;
      case CUDNN_ATTR_ENGINE_NUMERICAL_NOTE:
        *static_cast<int*>(values) = node[CUDNN_ATTR_ENGINE_GLOBAL_INDEX] == 0
                                         ? CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC
                                         : CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
        break;
      case CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE:
        *static_cast<std::int64_t*>(values) = workspace_of(node);
        break;
      default: breach(CUDA_ERROR_NOT_SUPPORTED, "the stand-in knows the attribute");
    }
  });
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, void* plan_handle, void* arguments_handle) {
  return status_of("cudnnBackendExecute", [&] {
    const Node& plan = live_node(plan_handle);
    const Node& arguments = live_node(arguments_handle);
    require(plan.node(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG)[CUDNN_ATTR_ENGINE_GLOBAL_INDEX] != 0,
            CUDA_ERROR_NOT_SUPPORTED, "the engine is deterministic");
    const std::int64_t bytes = workspace_of(plan);
    const Range workspace =
        aligned_range(handle, std::bit_cast<void*>(arguments[CUDNN_ATTR_VARIANT_PACK_WORKSPACE]), bytes);
    enqueue(handle->stream, [=, run = Run(handle, graph_of(plan), arguments)] {
      live_node(plan_handle);  // whose kernels go with it
      std::memset(workspace.use(), 0xFF, bytes);
      Run(run).compute();
    });
  });
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
