// Which transposes may wait for their reader: those whose source no other library can write to meanwhile.
#pragma once

#include "array/state.h"

namespace stoker::detail {

/// Null if another library has the source's address.
std::shared_ptr<DeferredTranspose> defer_transpose(const Array& source, const Axes& order);

/// Before another library gets the address. The transposes that wait on the buffer are made now.
void note_lending(const std::shared_ptr<runtime::Buffer>& buffer);

}  // namespace stoker::detail
