#include "stoker/array.h"

#include <atomic>

#include "array/apply.h"
#include "array/embedder.h"
#include "array/mixing.h"
#include "array/number.h"
#include "array/tape.h"
#include "array/trace.h"
#include "backends/registry.h"
#include "graph/free_sizes.h"
#include "graph/text.h"
#include "runtime/host_reader.h"
#include "runtime/profile.h"

namespace stoker {

using detail::ArrayState;

namespace {

const runtime::Site kUpload{runtime::Activity::Copy, "making an array"};
const runtime::Site kDownload{runtime::Activity::Copy, "reading an array"};
const runtime::Site kCopy{runtime::Activity::Copy, "copying an array"};

ArrayState upload(const HostView& source, DType dtype, bool is_portable) {
  const runtime::Span span(kUpload);
  ArrayState state{.spec = {dtype, source.spec.shape},
                   .backend = is_portable ? &runtime::host_backend() : &runtime::current_backend(),
                   .is_portable = is_portable};
  const runtime::HostReader reader(source, dtype);
  state.buffer = state.backend->allocate(state.spec.bytes());
  state.backend->upload(*state.buffer, state.spec.bytes(),
                        [&](void* to) { reader.read(source.data, 0, state.spec.size(), to); });
  return state;
}

/// Booleans, then integers, then the rest.
int kind_of(DType dtype) { return dtype == DType::Bool ? 0 : is_integer(dtype) ? 1 : 2; }

}  // namespace

const std::shared_ptr<runtime::Buffer>& detail::buffer_of(const Array& array) {
  if (array.is_traced()) {
    throw TraceError(
        text("the value of a traced ", array.spec(),
             " array was asked for, but it exists only while its compiled function runs. "
             "Use array operations (where, cond, while_loop) in place of if, while, float() or NumPy, "
             "and return the array from the function to read it."));
  }
  const ArrayState& state = ArrayState::of(array);
  return state.deferred ? state.deferred->buffer() : state.buffer;
}

std::shared_ptr<runtime::Buffer> detail::copy_buffer(runtime::Backend& to, runtime::Backend& from,
                                                     const runtime::Buffer& buffer, std::size_t bytes) {
  const runtime::Span span(kCopy);
  auto copy = to.allocate(bytes);
  if (&to == &from) {
    to.copy(*copy, buffer, bytes);
  } else if (!to.copy_from_peer(*copy, from, buffer, bytes)) {
    const LongWork waiting(&from != &runtime::host_backend());
    to.upload(*copy, bytes, [&](void* staged) { from.download(buffer, bytes, staged); });
  }
  copy->inherit_pending_checks(buffer);
  return copy;
}

Array detail::portable_array(const HostView& source, DType dtype) {
  return ArrayState::wrap(upload(source, dtype, true));
}

std::shared_ptr<runtime::Buffer> detail::buffer_on(runtime::Backend& backend, const Array& array) {
  runtime::Backend& own = *ArrayState::of(array).backend;
  return &own == &backend ? buffer_of(array)
                          : copy_buffer(backend, own, *buffer_of(array), array.spec().bytes());
}

Array detail::moved_to(runtime::Backend& backend, const Array& array) {
  return ArrayState::wrap({array.spec(), &backend, buffer_on(backend, array)});
}

namespace {
std::atomic<bool> may_mix_devices{false};
}

void detail::allow_mixed_devices(bool is_allowed) { may_mix_devices = is_allowed; }

runtime::Backend& detail::backend_for(const Arrays& arrays) {
  if (may_mix_devices && arrays.size() > 1) return runtime::current_backend();
  runtime::Backend* found = nullptr;
  for (const Array& array : arrays) {
    const ArrayState& state = ArrayState::of(array);
    if (state.is_portable || array.is_traced()) continue;
    if (found != nullptr && found != state.backend) {
      throw ValueError(text("an operation was given arrays on ", found->info().name, " and on ",
                            state.backend->info().name,
                            ". Bring them together with .to(device), or call the model in the device scope "
                            "that it was built in."));
    }
    found = state.backend;
  }
  return found != nullptr ? *found : runtime::current_backend();
}

Array::Array(const HostView& source, std::optional<DType> dtype)
    : Array(ArrayState::wrap(
          upload(source, dtype.value_or(source.spec.dtype), detail::Trace::current() != nullptr))) {}

const ArraySpec& Array::spec() const { return state_->spec; }

std::string Array::device() const {
  return state_->is_portable ? current_device() : state_->backend->info().name;
}

Array Array::to(std::string_view device) const {
  runtime::Backend& backend = runtime::backend_named(device);
  // A program runs on one device.
  if (is_traced() || (state_->trace != 0 && ir::FreeSizes::are_on())) return *this;
  if (!detail::Tape::follows(*this)) return detail::moved_to(backend, *this);
  if (&backend != &detail::backend_for({*this}))
    throw NotImplementedError(
        "grad: a gradient cannot follow an array to another device. Move the inputs first.");
  return *this;
}

bool Array::is_traced() const { return !state_->buffer && !state_->deferred; }

void Array::copy_to(void* destination, DType as) const {
  const runtime::Buffer& buffer = *detail::buffer_of(*this);
  const detail::LongWork waiting(state_->backend != &runtime::host_backend());
  const runtime::Span span(kDownload);
  if (as == dtype()) {
    state_->backend->download(buffer, spec().bytes(), destination);
    return;
  }
  std::vector<std::byte> own(spec().bytes());
  state_->backend->download(buffer, own.size(), own.data());
  converter(dtype(), as)(destination, own.data(), static_cast<std::int64_t>(size_of(dtype())), size());
}

ArraySpec Array::checked_spec(DType dtype, const Shape& shape, std::size_t count) {
  if (element_count(shape) != static_cast<std::int64_t>(count))
    throw ValueError(text("array: ", count, " values do not fill shape ", shape));
  return {dtype, shape};
}

void Array::require_one_element() const {
  if (size() != 1)
    throw ValueError(text("an array of shape ", shape(),
                          " is not a single number. Reduce it first, with sum, any or all."));
}

bool detail::holds(DType dtype, std::int64_t value) {
  if (is_unsigned(dtype) && value < 0) return false;
  if (size_of(dtype) == sizeof value) return true;
  const std::int64_t end = std::int64_t{1} << (8 * size_of(dtype) - (is_unsigned(dtype) ? 0 : 1));
  return value >= -end && value < end;
}

Operand detail::operand_of(Number number) {
  const DType dtype = !number.integer                        ? DType::Float32
                      : holds(DType::Int32, *number.integer) ? DType::Int32
                                                             : DType::Int64;
  return ArrayState::wrap({.spec = {dtype, {}}, .number = std::make_shared<const Number>(std::move(number))});
}

const detail::Number* Operand::given_number() const {
  const auto* array = std::get_if<Array>(&value_);
  return array != nullptr ? ArrayState::of(*array).number.get() : nullptr;
}

DType Operand::dtype() const {
  if (const auto* array = std::get_if<Array>(&value_)) return array->dtype();
  return std::holds_alternative<bool>(value_)     ? DType::Bool
         : std::holds_alternative<double>(value_) ? DType::Float32
                                                  : DType::Int32;
}

Array Operand::as(DType dtype) const {
  if (const detail::Number* number = given_number()) return number->as(dtype);
  return std::visit(
      [dtype]<class T>(const T& value) {
        if constexpr (std::same_as<T, Array>) {
          if (value.dtype() == dtype) return value;
          const auto cast = [&] {
            return detail::apply([dtype](ir::Value x) { return ir::cast(x, dtype); }, value);
          };
          // What has no device yet should not get one from a change of dtype.
          const ArrayState& state = ArrayState::of(value);
          const bool is_recorded = state.trace != 0 && ir::FreeSizes::are_on();
          return state.is_portable && !is_recorded ? detail::compute_constant(cast) : cast();
        } else {
          return detail::portable_array({&value, {dtype_of<T>(), {}}}, dtype);
        }
      },
      value_);
}

DType result_type(const Operand& a, const Operand& b) {
  if (a.is_number() == b.is_number()) return promote_types(a.dtype(), b.dtype());
  const DType of_array = (a.is_number() ? b : a).dtype();
  const DType of_number = (a.is_number() ? a : b).dtype();
  if (kind_of(of_number) > kind_of(of_array)) return of_number;
  const detail::Number* number = (a.is_number() ? a : b).given_number();
  if (number == nullptr || !number->integer || !is_integer(of_array) ||
      detail::holds(of_array, *number->integer))
    return of_array;
  // Wide enough for both. Nothing is wider than uint64, so there the number's owner refuses.
  if (of_array == DType::UInt64) return of_array;
  return of_array == DType::UInt32 ? DType::Int64 : promote_types(of_array, of_number);
}

}  // namespace stoker
