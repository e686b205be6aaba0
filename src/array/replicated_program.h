// A program with a part on each replica.
#pragma once

#include "array/program_state.h"
#include "backends/collectives/group.h"

namespace stoker::detail {

class ReplicatedProgram {
 public:
  ReplicatedProgram(const ArrayFunction& function, std::vector<ArraySpec> inputs, const Replicas& replicas);
  /// See Program::with_last_inputs.
  ReplicatedProgram(const ReplicatedProgram& other, const Arrays& last_inputs);

  /// Null for an ordinary program.
  static ReplicatedProgram* of(const Program& program) { return program.replicated_.get(); }

  const std::vector<ArraySpec>& inputs() const { return inputs_; }
  const std::vector<ArraySpec>& outputs() const { return outputs_; }
  /// One for each of this process's replicas. Each gives the program's outputs, after some of its own.
  const std::vector<std::shared_ptr<ProgramState>>& parts() const { return parts_; }
  /// The rows of the inputs that a part takes.
  compiler::Share share_of(int replica) const;

  /// Rank 0's.
  std::uint64_t agreed_seed(std::uint64_t seed) const;

  /// Has `work` run each part for the same number of steps, which it returns: at least one, and no more than
  /// `steps` or about `seconds` allow. `place` tells these steps from others, for ranks to compare.
  using Work = FunctionRef<void(int replica, std::int64_t steps)>;
  std::int64_t run(std::int64_t steps, double seconds, const std::string& place, Work work);
  Arrays operator()(const Arrays& inputs);

  /// Once it has run for a while, or for an epoch: warns if one device alone would be faster on `feed`.
  bool is_due_for_comparison(bool has_ended_epoch) const;
  void compare_with_one_device(const Feed& feed);

 private:
  Recording with_mirrors(Recording recording, int replica) const;
  std::int64_t agree_with_ranks(std::int64_t steps, const std::string& place) const;
  void refresh_mirrors() const;
  void note_versions() const;

  std::shared_ptr<collectives::Group> group_;
  bool has_own_data_;
  std::vector<ArraySpec> inputs_;
  std::vector<ArraySpec> whole_inputs_;
  std::vector<ArraySpec> outputs_;
  std::vector<bool> is_batch_;
  Recording whole_;
  std::vector<std::shared_ptr<ProgramState>> parts_;

  std::int64_t steps_run_ = 0;
  double seconds_run_ = 0;
  double seconds_a_step_ = 0;  // in the latest run
  double best_seconds_a_step_ = std::numeric_limits<double>::infinity();
  std::atomic<bool> was_compared_{false};
};

}  // namespace stoker::detail
