// Products through cuBLASLt. It is column-major, where our c = a b reads as c' = b' a'.
#include <numeric>

#include "backends/cuda/libraries.h"

namespace stoker::cuda {
namespace {

class BlasCall final : public gpu::LibraryCall {
 public:
  BlasCall(Library<CublasApi>& blas, const gpu::LibraryProduct& p)
      : blas_(blas),
        api_(*blas.api),
        product_(describe(p)),
        b_(layout(p, p.dtype, p.b, p.columns, p.depth)),
        a_(layout(p, p.dtype, p.a, p.depth, p.rows)),
        c_(layout(p, DType::Float32, {false, p.columns, p.rows * p.columns}, p.columns, p.rows)) {}

  bool choose_algorithm(const gpu::LibraryProduct& p, std::uint64_t most_scratch) {
    Handle made = nullptr;
    blas_.check(api_.create_preference(&made), "describe a product");
    const Descriptor preference(made, api_.destroy_preference);
    set(api_.set_preference, made, kBlasMostScratch, most_scratch);
    // Parts that are summed in place may be summed in any order.
    set(api_.set_preference, made, kBlasReductions, kBlasReducesInScratch);
    set(api_.set_preference, made, kBlasAlignmentOfA, static_cast<int>(p.b.alignment));
    set(api_.set_preference, made, kBlasAlignmentOfB, static_cast<int>(p.a.alignment));
    for (const int result : {kBlasAlignmentOfC, kBlasAlignmentOfD})
      set(api_.set_preference, made, result, static_cast<int>(std::gcd(4 * p.columns, 16)));
    int count = 0;
    const Result status = api_.suggest(blas_.handle, product_.get(), b_.get(), a_.get(), c_.get(), c_.get(),
                                       made, 1, &chosen_, &count);
    if (status == kBlasNotSupported) return false;
    blas_.check(status, "choose an algorithm");
    return count > 0 && chosen_.status == 0;
  }

  std::int64_t scratch_bytes() const override { return static_cast<std::int64_t>(chosen_.scratch_bytes); }

  void queue(std::span<const ir::Place> arrays, ir::Place scratch) override {
    const std::scoped_lock lock(blas_.mutex);
    const Context::Guard guard(blas_.context);
    if (arrays.size() > 3) set(api_.set_product, product_.get(), kBlasBiasPointer, address_of(arrays[3]));
    const float one = 1;
    const float zero = 0;
    void* const c = pointer_at(arrays[2]);
    const Result status =
        api_.multiply(blas_.handle, product_.get(), &one, pointer_at(arrays[1]), b_.get(),
                      pointer_at(arrays[0]), a_.get(), &zero, c, c_.get(), c, c_.get(), &chosen_.algorithm,
                      pointer_at(scratch), chosen_.scratch_bytes, blas_.context.stream(gpu::Queue::Compute));
    if (status == kBlasAllocationFailed) blas_.context.check(kOutOfMemory, "let cuBLAS multiply");
    blas_.check(status, "multiply");
  }

 private:
  void set(Result (*setter)(Handle, int, const void*, std::size_t), Handle target, int attribute,
           const auto& value) const {
    blas_.check(setter(target, attribute, &value, sizeof(value)), "describe a product");
  }

  Descriptor describe(const gpu::LibraryProduct& p) const {
    Handle made = nullptr;
    blas_.check(api_.create_product(&made, p.allows_tf32 ? kBlasTf32 : kBlasExact, kBlasFloat32),
                "describe a product");
    Descriptor product(made, api_.destroy_product);
    if (p.b.is_transposed) set(api_.set_product, made, kBlasTransposesA, kBlasTransposed);
    if (p.a.is_transposed) set(api_.set_product, made, kBlasTransposesB, kBlasTransposed);
    const int epilogue = (p.has_bias ? kBlasBias : 0) | (p.has_relu ? kBlasRelu : 0);
    set(api_.set_product, made, kBlasEpilogue, epilogue != 0 ? epilogue : kBlasNoEpilogue);
    // The choice of an algorithm reads only this address' alignment.
    if (p.has_bias) set(api_.set_product, made, kBlasBiasPointer, Address{16});
    return product;
  }

  /// Of a matrix that has `rows` and `columns` after any transposition.
  Descriptor layout(const gpu::LibraryProduct& p, DType dtype, const gpu::LibraryProduct::Operand& operand,
                    std::int64_t rows, std::int64_t columns) const {
    if (operand.is_transposed) std::swap(rows, columns);
    const int type = dtype == DType::Float32   ? kBlasFloat32
                     : dtype == DType::Float16 ? kBlasFloat16
                                               : kBlasBFloat16;
    Handle made = nullptr;
    blas_.check(api_.create_layout(&made, type, rows, columns, operand.leading_stride), "describe a matrix");
    Descriptor matrices(made, api_.destroy_layout);
    set(api_.set_layout, made, kBlasBatches, static_cast<std::int32_t>(p.batches));
    if (p.batches > 1) set(api_.set_layout, made, kBlasBatchStride, operand.batch_stride);
    return matrices;
  }

  Library<CublasApi>& blas_;
  const CublasApi& api_;
  Descriptor product_, b_, a_, c_;
  BlasSuggestion chosen_{};
};

}  // namespace

std::unique_ptr<gpu::LibraryCall> plan_product(Library<CublasApi>& blas, const gpu::LibraryProduct& product,
                                               std::int64_t most_scratch) {
  const Context::Guard guard(blas.context);
  auto call = std::make_unique<BlasCall>(blas, product);
  return call->choose_algorithm(product, most_scratch) ? std::move(call) : nullptr;
}

}  // namespace stoker::cuda
