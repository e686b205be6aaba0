// A description as MessagePack. Whatever the engine numbers, such as an op or a dtype, is written by name.
#pragma once

#include "serve/description.h"

namespace stoker::serve {

std::string encode(const Description& description);

/// Throws unless `bytes` are a description, and every node comes after its inputs.
Description decode(std::string_view bytes);

std::string_view name_of(Role role);
std::string_view name_of(Formula::Kind kind);
std::string_view name_of(Cell cell);
std::string_view name_of(Activation activation);
using stoker::name_of;

}  // namespace stoker::serve
