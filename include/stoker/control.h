// Control flow that stays inside a program. Each function is traced once, and may assign variables.
#pragma once

#include <span>

#include "stoker/program.h"

namespace stoker {

using Branch = std::function<Arrays()>;

/// Runs one of two branches, which must give the same shapes and dtypes.
Arrays cond(const Array& predicate, const Branch& if_true, const Branch& if_false);

/// Runs the branch at `index`, or the nearest one if it is out of range.
Arrays switch_case(const Array& index, const std::vector<Branch>& branches);

/// Replaces `state` with body(state) while condition(state) holds. It has no gradient.
Arrays while_loop(const std::function<Array(const Arrays&)>& condition, const ArrayFunction& body,
                  const Arrays& state);

/// The same, at most `maximum_iterations` times. It has a gradient, through the iterations that ran.
Arrays bounded_while_loop(const std::function<Array(const Arrays&)>& condition, const ArrayFunction& body,
                          const Arrays& state, std::int64_t maximum_iterations);

struct ScanResult {
  Arrays carry;
  Arrays outputs;
};

/// Calls body(carry, x) for each slice x of `xs` along the first axis, and stacks its outputs.
ScanResult scan(const std::function<ScanResult(const Arrays& carry, const Arrays& x)>& body,
                const Arrays& carry, const Arrays& xs, std::optional<std::int64_t> length = std::nullopt,
                bool reverse = false);

/// Stacks function(x) for each slice x of `xs` along the first axis, working on all the slices at once.
Arrays vectorized_map(const ArrayFunction& function, const Arrays& xs);

/// Receives row-major inputs in host memory, and fills the results.
using HostFunction = std::function<void(std::span<void* const> inputs, std::span<void* const> results)>;

/// Calls `function` whenever its results are needed. It has no gradient, unless with_gradient gives it one.
Arrays host_call(std::string name, HostFunction function, const Arrays& inputs,
                 std::vector<ArraySpec> results);

}  // namespace stoker
