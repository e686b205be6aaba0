// Data parallelism: a program that is given replicas shares each batch among them by rows, and gives the
// results of one device on the whole batch, but for rounding.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace stoker {

namespace collectives {
class Group;
}
namespace detail {
class ReplicatedProgram;
}

class Replicas {
 public:
  /// Devices of this process. The variables live on the first, and the others keep copies.
  explicit Replicas(const std::vector<std::string>& devices);

  /// This process's `device`, by default the current one, and one of each other rank that MPI's launcher
  /// started. All ranks make the same calls, and take rank 0's variables and order of rows.
  /// With `has_own_data`, each rank is given only its share of a batch, of the same size on all.
  static Replicas across_ranks(std::string_view device = {}, bool has_own_data = false);

  int size() const;

 private:
  friend class detail::ReplicatedProgram;
  Replicas() = default;

  std::shared_ptr<collectives::Group> group_;
  bool has_own_data_ = false;
};

}  // namespace stoker
