#include "backends/cpu/arithmetic/candidates.hpp"

#include <cstring>

#include "backends/cpu/common/function_plan.hpp"
#include "backends/cpu/common/simd.hpp"
#include "backends/cpu/common/traversal.hpp"
#include "core/dtypes.hpp"
#include "families/arithmetic.hpp"

namespace gemmet::detail::cpu {
namespace {

/// One operand's rows as contiguous elements of T, the accumulator's type. They are used where they
/// lie if they have that form already, and else go through a buffer.
template <class T>
class Rows {
 public:
  Rows(const Operand& operand, int dim)
      : strides_(operand.strides),
        stride_(operand.stride(dim)),
        element_bytes_(bytes_of(operand.dtype)),
        is_direct_(stride_ == 1 && element_bytes_ == sizeof(T) && !operand.conjugate) {
    if (!operand || std::is_integral_v<T>) return;
    load_ = row_loader(operand);
    store_ = row_storer(operand);
  }

  /// `data` is null for the input that is a number.
  const T* load(const std::byte* data, const Dims& index, int count, T number, T* buffer) const {
    if (data == nullptr) return std::fill_n(buffer, count, number) - count;
    const std::byte* const first = data + offset(index);
    const auto* const elements = reinterpret_cast<const T*>(first);
    if (is_direct_) return elements;
    const int distinct = stride_ == 0 ? 1 : count;
    if (load_ != nullptr) {
      load_(first, stride_, distinct, reinterpret_cast<std::byte*>(buffer));
    } else {
      for (int i = 0; i < distinct; ++i) buffer[i] = elements[i * stride_];
    }
    std::fill(buffer + distinct, buffer + count, T{buffer[0]});
    return buffer;
  }

  /// Where a row's results are to be written before `store`.
  T* results(std::byte* data, const Dims& index, T* buffer) const {
    return is_direct_ ? reinterpret_cast<T*>(data + offset(index)) : buffer;
  }

  void store(const T* results, int count, std::byte* data, const Dims& index) const {
    if (is_direct_) return;
    std::byte* const first = data + offset(index);
    if (store_ != nullptr) {
      return store_(reinterpret_cast<const std::byte*>(results), count, first, stride_);
    }
    for (int i = 0; i < count; ++i) reinterpret_cast<T*>(first)[i * stride_] = results[i];
  }

 private:
  std::int64_t offset(const Dims& index) const {
    return offset_of(index, strides_) * element_bytes_;
  }

  Dims strides_;
  std::int64_t stride_;
  std::int64_t element_bytes_;
  bool is_direct_;
  LoadRow load_ = nullptr;
  StoreRow store_ = nullptr;
};

template <class T>
Offer offer_rows(const ArithmeticProblem& problem) {
  // A transposed input decides the order of the rows.
  const bool b_leads =
      !problem.a || std::abs(problem.b.stride(-1)) > std::abs(problem.a.stride(-1));
  const RowTraversal traversal{b_leads ? problem.b : problem.a, problem.out};
  const Rows<T> a{problem.a, traversal.dim()};
  const Rows<T> b{problem.b, traversal.dim()};
  const Rows<T> out{problem.out, traversal.dim()};
  const Arithmetic operation = problem.operation;
  const auto calculate = dispatch_avx2<calculate_all<T>>();
  return offer_function<ArithmeticProblem>("rows", [=](const ArithmeticArguments& arguments) {
    T number;
    std::memcpy(static_cast<void*>(&number), arguments.number.data(), sizeof number);
    traversal.for_each_row([&](const Dims& index, std::int64_t length) {
      const auto count = static_cast<int>(length);
      std::array<RowBuffer, 2> buffers;
      T* const first = reinterpret_cast<T*>(buffers[0].data());
      T* const second = reinterpret_cast<T*>(buffers[1].data());
      const T* const x = a.load(arguments.data.a, index, count, number, first);
      const T* const y =
          is_unary(operation) ? x : b.load(arguments.data.b, index, count, number, second);
      T* const results = out.results(arguments.data.out, index, first);
      calculate(operation, x, y, count, results);
      out.store(results, count, arguments.data.out, index);
    });
  });
}

Offer by_rows(const ArithmeticProblem& problem, const Planner& /*planner*/) {
  switch (accumulator_of(problem.out.dtype)) {
    case DType::f32: return offer_rows<float>(problem);
    case DType::f64: return offer_rows<double>(problem);
    case DType::c64: return offer_rows<Parts<float>>(problem);
    case DType::c128: return offer_rows<Parts<double>>(problem);
    case DType::i32: return offer_rows<std::int32_t>(problem);
    default: return offer_rows<std::int64_t>(problem);
  }
}

}  // namespace

void add_arithmetic_candidates(CandidateTable& table) {
  table.add<ArithmeticProblem>({{"rows", always, by_rows}});
}

}  // namespace gemmet::detail::cpu
