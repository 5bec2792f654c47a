#include "backends/cpu/arithmetic/candidates.hpp"

#include <cstring>

#include "backends/cpu/common/function_plan.hpp"
#include "backends/cpu/common/simd.hpp"
#include "backends/cpu/common/traversal.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"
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

/// The compiler may fuse other FMAs in a scalar tail than in the vector loop, so there is no tail.
template <class T>
void calculate_in_vectors(Arithmetic operation, const T* a, const T* b, int count, T* results) {
  constexpr int lanes = 16;
  const auto calculate = dispatch_avx2<calculate_all<T>>();
  const int whole = count / lanes * lanes;
  // Where the results overlap an input, the compiler may take its scalar loop too.
  RowBuffer buffer;
  T* const own = reinterpret_cast<T*>(buffer.data());
  calculate(operation, a, b, whole, own);
  if (whole < count) {
    std::array<std::array<T, lanes>, 2> tails{};
    std::copy(a + whole, a + count, tails[0].begin());
    std::copy(b + whole, b + count, tails[1].begin());
    calculate(operation, tails[0].data(), tails[1].data(), lanes, own + whole);
  }
  std::copy_n(own, count, results);
}

template <class T>
auto calculator_for(const ArithmeticProblem& problem) {
  const bool may_fuse = is_unary(problem.operation) || is_complex(problem.out.dtype);
  return problem.batch_invariant && may_fuse ? calculate_in_vectors<T>
                                             : dispatch_avx2<calculate_all<T>>();
}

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
  const auto calculate = calculator_for<T>(problem);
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

/// A row or a column that is broadcast over short rows, such as an offset for each colour. It is
/// expanded into a tile of whole rows, so that the other operands stream as long vectors.
template <class T>
Offer offer_short_rows(const ArithmeticProblem& problem, bool is_a_broadcast) {
  const auto flat = [](Operand operand) {
    merge(operand, 0, 1);
    return Rows<T>{operand, 0};
  };
  const Operand& small = is_a_broadcast ? problem.a : problem.b;
  const bool is_row = small.stride(0) == 0;
  const Rows<T> broadcast{small, is_row ? 1 : 0};
  const Rows<T> other = flat(is_a_broadcast ? problem.b : problem.a);
  const Rows<T> out = flat(problem.out);
  const std::int64_t height = problem.out.size(0);
  const std::int64_t width = problem.out.size(1);
  const std::int64_t tile_rows = std::min(row_capacity / width, height);
  const Arithmetic operation = problem.operation;
  const auto calculate = calculator_for<T>(problem);

  const auto run_tiles = [=](const ArithmeticArguments& arguments, std::int64_t begin,
                             std::int64_t end) {
    const std::byte* const small_data = is_a_broadcast ? arguments.data.a : arguments.data.b;
    const std::byte* const other_data = is_a_broadcast ? arguments.data.b : arguments.data.a;
    std::array<RowBuffer, 2> buffers;
    T* const tile = reinterpret_cast<T*>(buffers[0].data());
    T* const buffer = reinterpret_cast<T*>(buffers[1].data());
    if (is_row) {
      const T* const row = broadcast.load(small_data, {0, 0}, static_cast<int>(width), {}, buffer);
      for (std::int64_t i = 0; i < tile_rows; ++i) std::copy_n(row, width, tile + (i * width));
    }
    for (std::int64_t first = begin * tile_rows; first < end * tile_rows; first += tile_rows) {
      const auto rows = static_cast<int>(std::min(tile_rows, height - first));
      if (!is_row) {
        const T* const column = broadcast.load(small_data, {first, 0}, rows, {}, buffer);
        for (int i = 0; i < rows; ++i) std::fill_n(tile + (i * width), width, T{column[i]});
      }
      const Dims index{first * width};
      const auto count = static_cast<int>(rows * width);
      const T* const x = other.load(other_data, index, count, {}, buffer);
      T* const results = out.results(arguments.data.out, index, buffer);
      calculate(operation, is_a_broadcast ? tile : x, is_a_broadcast ? x : tile, count, results);
      out.store(results, count, arguments.data.out, index);
    }
  };
  return offer_function<ArithmeticProblem>("short_rows", [=](const ArithmeticArguments& arguments) {
    parallel_for(divide_up(height, tile_rows), tile_rows * width,
                 [&](std::int64_t begin, std::int64_t end) { run_tiles(arguments, begin, end); });
  });
}

/// Calls `offer.operator()<T>()` with the accumulator's type.
template <class Offerer>
Offer with_accumulator(DType dtype, const Offerer& offer) {
  switch (accumulator_of(dtype)) {
    case DType::f32: return offer.template operator()<float>();
    case DType::f64: return offer.template operator()<double>();
    case DType::c64: return offer.template operator()<Parts<float>>();
    case DType::c128: return offer.template operator()<Parts<double>>();
    case DType::i32: return offer.template operator()<std::int32_t>();
    default: return offer.template operator()<std::int64_t>();
  }
}

Offer by_rows(const ArithmeticProblem& problem, const Planner& /*planner*/) {
  return with_accumulator(problem.out.dtype, [&]<class T>() { return offer_rows<T>(problem); });
}

Offer by_short_rows(const ArithmeticProblem& problem, const Planner& /*planner*/) {
  const auto& [a, b, out] = problem.named();
  if (out.rank() != 2 || out.size(1) > row_capacity / 2 || !a || !b) {
    return refusal("not two arrays with short rows");
  }
  const auto is_broadcast_over = [](const Operand& small, const Operand& whole) {
    return (small.stride(0) == 0 || small.stride(1) == 0) && can_merge(whole, 0, 1);
  };
  if (!can_merge(out, 0, 1) || !(is_broadcast_over(a, b) || is_broadcast_over(b, a))) {
    return refusal("more than one broadcast keeps the dimensions apart");
  }
  const bool is_a_broadcast = is_broadcast_over(a, b);
  return with_accumulator(out.dtype,
                          [&]<class T>() { return offer_short_rows<T>(problem, is_a_broadcast); });
}

}  // namespace

void add_arithmetic_candidates(CandidateTable& table) {
  table.add<ArithmeticProblem>({{"short_rows", always, by_short_rows}, {"rows", always, by_rows}},
                               Serves::both);
}

}  // namespace gemmet::detail::cpu
