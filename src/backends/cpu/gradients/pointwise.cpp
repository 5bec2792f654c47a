#include "backends/cpu/gradients/pointwise.hpp"

#include <numeric>

#include "backends/cpu/common/function_plan.hpp"
#include "backends/cpu/common/scalars.hpp"
#include "backends/cpu/common/simd.hpp"
#include "backends/cpu/common/traversal.hpp"
#include "core/derivative_math.hpp"
#include "core/dtypes.hpp"

namespace gemmet::detail::cpu {
namespace {

template <class Real>
struct Rows {  // Left uninitialised: each is written first.
  alignas(64) std::array<Real, row_capacity> x;
  alignas(64) std::array<Real, row_capacity> y;
  alignas(64) std::array<Real, row_capacity> values;
  alignas(64) std::array<Real, row_capacity> spare;
};

template <class Real>
GEMMET_INLINE void differentiate_rows(const PointwiseGradientProblem* problem, Rows<Real>* rows,
                                      int count) {
  differentiate<false>(problem->derivative, problem->activation.kind(),
                       static_cast<Real>(problem->activation.parameter()), problem->dy.present,
                       rows->x.data(), rows->y.data(), count, rows->values.data(),
                       rows->spare.data());
}

/// One run's operands, read and written a row at a time along one dimension.
template <class Real>
class Pass {
 public:
  Pass(const PointwiseGradientProblem& problem, const PointwiseGradientArguments& arguments,
       int dim)
      : problem_(problem),
        data_(arguments.data),
        dim_(dim),
        alpha_(static_cast<Real>(value_of(arguments.alpha).real())),
        number_(static_cast<Real>(problem.number(arguments))),
        loaders_(map_operands(problem.named(),
                              [](const Operand& one) { return one ? row_loader(one) : nullptr; })),
        storers_(map_operands(
            problem.named(), [](const Operand& one) { return one ? row_storer(one) : nullptr; })) {}

  /// Leaves dout * derivative in `rows.values`, and writes dy and the terms.
  void find_terms(const Dims& index, int count, Rows<Real>& rows) const {
    load(x, index, count, rows.x.data());
    load(y, index, count, rows.y.data());
    load(dout, index, count, rows.values.data());
    differentiate_(&problem_, &rows, count);
    if (problem_.dy) store(dy, index, count, rows.x.data());
    if (!problem_.terms) return;
    store(terms, index, count, rows.values.data());
    load(terms, index, count, rows.values.data());
  }

  /// Writes dx from `rows.values`.
  void finish(const Dims& index, int count, Rows<Real>& rows) const {
    Real* const values = rows.values.data();
    if (problem_.accumulate) {
      load(dx, index, count, rows.spare.data());
      for (int i = 0; i < count; ++i) values[i] = (alpha_ * values[i]) + rows.spare[i];
    } else if (alpha_ != 1) {
      for (int i = 0; i < count; ++i) values[i] *= alpha_;
    }
    store(dx, index, count, values);
  }

 private:
  using P = PointwiseGradientProblem;
  static constexpr std::size_t x = P::position_of("x");
  static constexpr std::size_t y = P::position_of("y");
  static constexpr std::size_t dout = P::position_of("dout");
  static constexpr std::size_t dx = P::position_of("dx");
  static constexpr std::size_t dy = P::position_of("dy");
  static constexpr std::size_t terms = P::position_of("terms");

  std::byte* address(std::size_t which, const Dims& index) const {
    const Operand& operand = operand_at(problem_.named(), which);
    return operand_at(data_, which) + (offset_of(index, operand.strides) * bytes_of(operand.dtype));
  }

  void load(std::size_t which, const Dims& index, int count, Real* row) const {
    const Operand& operand = operand_at(problem_.named(), which);
    if (operand) {
      operand_at(loaders_, which)(address(which, index), operand.stride(dim_), count,
                                  reinterpret_cast<std::byte*>(row));
    } else if (problem_.derivative != Derivative::one) {
      std::fill_n(row, count, number_);
    }
  }

  void store(std::size_t which, const Dims& index, int count, const Real* row) const {
    operand_at(storers_, which)(reinterpret_cast<const std::byte*>(row), count,
                                address(which, index),
                                operand_at(problem_.named(), which).stride(dim_));
  }

  const PointwiseGradientProblem& problem_;
  PointwiseGradientOperands<std::byte*> data_;
  int dim_;
  Real alpha_;
  Real number_;
  PointwiseGradientOperands<LoadRow> loaders_;
  PointwiseGradientOperands<StoreRow> storers_;
  void (*differentiate_)(const PointwiseGradientProblem*, Rows<Real>*,
                         int) = dispatch_avx512<differentiate_rows<Real>>();
};

template <class Real>
void run_elementwise(const PointwiseGradientProblem& problem, const RowTraversal& traversal,
                     const PointwiseGradientArguments& arguments) {
  const Pass<Real> pass{problem, arguments, traversal.dim()};
  traversal.for_each_row([&](const Dims& index, std::int64_t count) {
    Rows<Real> rows;  // NOLINT(*-member-init): written before it is read
    pass.find_terms(index, static_cast<int>(count), rows);
    pass.finish(index, static_cast<int>(count), rows);
  });
}

template <class Real>
void run_summed(const PointwiseGradientProblem& problem,
                const PointwiseGradientArguments& arguments) {
  // Rows run along the longest dimension that is summed.
  const Dims& kept = problem.dx.shape;
  Dims summed = problem.dout.shape;
  for (int dim = 0; dim < summed.size(); ++dim) summed[dim] /= kept[dim];
  const auto along = static_cast<int>(std::ranges::max_element(summed) - summed.begin());
  const std::int64_t length = std::exchange(summed[along], 1);
  const Pass<Real> pass{problem, arguments, along};
  parallel_for(
      count_of(kept), length * count_of(summed), [&](std::int64_t begin, std::int64_t end) {
        Rows<Real> rows;  // NOLINT(*-member-init): written before it is read
        for (; begin < end; ++begin) {
          const Dims output = index_at(begin, kept);
          double sum = 0;
          for (std::int64_t line = 0; line < count_of(summed); ++line) {
            Dims index = index_at(line, summed);
            for (int dim = 0; dim < index.size(); ++dim) index[dim] += output[dim];
            for (; index[along] < length; index[along] += row_capacity) {
              const auto count = static_cast<int>(std::min(row_capacity, length - index[along]));
              pass.find_terms(index, count, rows);
              sum += std::accumulate(rows.values.begin(), rows.values.begin() + count, 0.0);
            }
          }
          rows.values[0] = static_cast<Real>(sum);
          pass.finish(output, 1, rows);
        }
      });
}

}  // namespace

Offer elementwise_gradient(const PointwiseGradientProblem& problem, const Planner& /*planner*/) {
  if (problem.sums()) return refusal("there is a sum");
  const auto run =
      problem.dx.dtype == DType::f64 ? run_elementwise<double> : run_elementwise<float>;
  return offer_function<PointwiseGradientProblem>(
      "elementwise", std::bind_front(run, problem, RowTraversal{problem.dout, problem.dx}));
}

Offer summed_gradient(const PointwiseGradientProblem& problem, const Planner& /*planner*/) {
  if (!problem.sums()) return refusal("there is no sum");
  const auto run = problem.dx.dtype == DType::f64 ? run_summed<double> : run_summed<float>;
  return offer_function<PointwiseGradientProblem>("loops", std::bind_front(run, problem));
}

}  // namespace gemmet::detail::cpu
