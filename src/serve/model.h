// A loaded model. It compiles a function for each set of sizes as that first appears, and after that a call
// allocates nothing. Threads may use it at once.
#pragma once

#include <list>
#include <shared_mutex>

#include "serve/folding.h"
#include "serve/model_file.h"

namespace stoker::serve {

/// A caller's array, in host memory and row-major.
struct Given {
  DType dtype;
  std::span<const std::int64_t> shape;
  const void* data;
};

/// A function for one set of sizes.
struct Compiled {
  std::vector<ArraySpec> inputs, outputs;
  Arrays held;
  std::vector<bool> is_written;  // for each of those
  bool writes = false;
  std::unique_ptr<runtime::Executable> executable;
};

/// "float32(batch, 28, 28)"
std::string port_text(const Port& port, const Function& function);
/// What the size of a free axis may be, such as "a multiple of 16 up to 512". Empty, if anything.
std::string limits_text(const Function& function, std::size_t axis);

class Model {
 public:
  using Inputs = FunctionRef<Given(std::size_t)>;

  /// It runs where the tensors are, and may write to them.
  explicit Model(ModelFile file);

  const Description& description() const { return file_.description; }
  /// Throws if the file does not hold it.
  const Function& function(std::string_view name) const;

  /// Throws unless the `count` inputs suit the function.
  std::shared_ptr<const Compiled> compiled_for(const Function& function, std::size_t count, Inputs inputs);
  /// `output` tells where to put each, or is null for one to drop. A run that throws has changed no tensor.
  void run(const Compiled& compiled, Inputs inputs, FunctionRef<void*(std::size_t)> output);

  void save(const std::filesystem::path& path);
  /// Calls `use` between two runs that write.
  void with_tensors(FunctionRef<void(const ModelFile&)> use);

 private:
  using Sizes = std::array<std::int64_t, kMostFreeAxes>;

  /// What one run has to itself. All sizes share it, so each buffer is as large as any has needed.
  struct Scratch {
    std::vector<std::pair<std::shared_ptr<runtime::Buffer>, std::size_t>> buffers;
    std::vector<void*> bindings;
  };

  struct Entry {
    std::shared_ptr<const Compiled> compiled;
    std::uint64_t last_use = 0;
  };

  std::shared_ptr<const Compiled> compile(const Function& function, const Sizes& sizes,
                                          const ir::Specs& inputs);
  void run_in(Scratch& scratch, const Compiled& compiled, Inputs inputs,
              FunctionRef<void*(std::size_t)> output);

  ModelFile file_;
  runtime::Backend* backend_;
  std::vector<bool> is_ever_written_;

  std::mutex compiling_;
  Folder folder_;

  std::mutex mutex_;  // for the next four
  std::map<std::pair<const Function*, Sizes>, Entry> compiled_;
  std::uint64_t uses_ = 0;
  std::uint64_t settings_version_ = 0;
  std::list<Scratch> idle_;

  std::mutex turnstile_;  // so that a stream of readers cannot keep a writer out
  std::shared_mutex tensors_;
};

}  // namespace stoker::serve
