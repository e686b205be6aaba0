#include "graph/attributes.h"

#include <algorithm>

#include "graph/text.h"
#include "stoker/error.h"

namespace stoker::ir {

// GCC 12 warns about the alternatives that a variant does not hold.
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
Attributes::Attributes(std::initializer_list<Attribute> all) : all_(all) {}
#pragma GCC diagnostic pop

Attributes Attributes::with(Attribute attribute) const {
  Attributes copy = *this;
  const auto known = std::ranges::find(copy.all_, attribute.name, &Attribute::name);
  (known != copy.all_.end() ? *known : copy.all_.emplace_back()) = std::move(attribute);
  return copy;
}

const Attribute* Attributes::find(std::string_view name) const {
  const auto found = std::ranges::find(all_, name, &Attribute::name);
  return found != all_.end() ? &*found : nullptr;
}

void Attributes::throw_missing(std::string_view name) {
  throw Error(text("the attribute '", name, "' is missing, or has the wrong type"));
}

}  // namespace stoker::ir
