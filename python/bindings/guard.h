// Values on their way out of the engine and into it. stoker/_arrays/guard judges them.
#pragma once

#include "bindings.h"
#include "stoker/program.h"

namespace stoker::python {

/// The values of `array`, for code that may compute with them.
nb::object hand_out(const Array& array);

/// Throws if `object`, which is neither a number nor a plain NumPy value, must not become an array.
void admit(nb::handle object);

/// Whether `object` seems to have been computed from differentiated values that were handed out.
bool comes_back(nb::handle object);

/// `function`, watched for values that a program would freeze.
ArrayFunction watched_for_frozen_values(ArrayFunction function);

void bind_guard(nb::module_& m);

}  // namespace stoker::python
