// A line is the elements along the last reduced axis, and is summed in runs. Element i of a run
// goes to partial sum i % 16, in f64. The partial sums are added by halves, and the runs' sums in
// turn. That vectorises along a line, and across neighbouring outputs too.

#include "backends/cpu/reduce/in_order.hpp"

#include "backends/cpu/common/convert.hpp"
#include "backends/cpu/common/function_plan.hpp"
#include "backends/cpu/common/parallel.hpp"
#include "backends/cpu/common/simd.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"
#include "core/unbounded_sum.hpp"

namespace gemmet::detail::cpu {
namespace {

constexpr std::int64_t partial_sums = 16;
constexpr std::int64_t most_across = 256;

/// One run for each of some neighbouring outputs. Strides count elements.
struct Runs {
  LoadRow load;
  const std::byte* first;
  std::int64_t element_bytes;
  std::int64_t steps;
  std::int64_t step_stride;
  std::int64_t outputs;
  std::int64_t output_stride;
};

template <class Real>
GEMMET_INLINE void add_along(const Runs* runs, double* totals) {
  for (std::int64_t output = 0; output < runs->outputs; ++output) {
    alignas(64) std::array<Real, row_capacity + partial_sums> values;
    runs->load(runs->first + (output * runs->output_stride * runs->element_bytes),
               runs->step_stride, runs->steps, reinterpret_cast<std::byte*>(values.data()));
    std::fill_n(values.data() + runs->steps, partial_sums, Real{0});
    std::array<double, partial_sums> sums{};
    for (std::int64_t step = 0; step < runs->steps; step += partial_sums) {
#pragma omp simd
      for (std::int64_t i = 0; i < partial_sums; ++i) sums[i] += values[step + i];
    }
#pragma GCC unroll 4
    for (std::int64_t half = partial_sums / 2; half > 0; half /= 2) {
      for (std::int64_t i = 0; i < half; ++i) sums[i] += sums[i + half];
    }
    totals[output] += sums[0];
  }
}

template <class Real>
GEMMET_INLINE void add_across(const Runs* runs, double* totals) {
  const std::int64_t count = runs->outputs;
  // The others would stay 0.
  const std::int64_t used = std::min(runs->steps, partial_sums);
  alignas(64) std::array<std::array<double, most_across>, partial_sums> sums;
  for (std::int64_t i = 0; i < used; ++i) std::fill_n(sums[i].data(), count, 0);
  for (std::int64_t step = 0; step < runs->steps; ++step) {
    alignas(64) std::array<Real, most_across> values;
    runs->load(runs->first + (step * runs->step_stride * runs->element_bytes), runs->output_stride,
               count, reinterpret_cast<std::byte*>(values.data()));
    for (std::int64_t at = 0; at < count; ++at) sums[step % partial_sums][at] += values[at];
  }
  for (std::int64_t half = partial_sums / 2; half > 0; half /= 2) {
    for (std::int64_t i = 0; i < half && i + half < used; ++i) {
      for (std::int64_t at = 0; at < count; ++at) sums[i][at] += sums[i + half][at];
    }
  }
  for (std::int64_t at = 0; at < count; ++at) totals[at] += sums[0][at];
}

class OrderedSums {
 public:
  explicit OrderedSums(const ReduceProblem& problem)
      : problem_(problem),
        lines_(filled(problem_.x.rank(), 1)),
        tiles_(problem_.out.shape),
        load_(row_loader(problem_.x)),
        store_(converting_storer(DType::f64, problem_.out)) {
    const Operand& x = problem_.x;
    for (int dim = 0; dim < x.rank(); ++dim) {
      if (x.size(dim) == 1) continue;
      if (tiles_[dim] == 1) {
        lines_[dim] = x.size(dim);
        along_ = dim;
      } else if (across_ < 0 || std::abs(x.stride(dim)) < std::abs(x.stride(across_))) {
        across_ = dim;
      }
    }
    count_ = count_of(lines_);
    if (along_ >= 0) lines_[along_] = 1;
    const bool is_across =
        length_along(across_) >= 4 && (length_along(along_) < partial_sums ||
                                       std::abs(x.stride(across_)) < std::abs(x.stride(along_)));
    width_ = is_across ? most_across : std::clamp<std::int64_t>(8192 / count_, 1, most_across);
    if (across_ >= 0) tiles_[across_] = divide_up(tiles_[across_], width_);
    add_ = x.dtype == DType::f64 ? adder<double>(is_across) : adder<float>(is_across);
  }

  void operator()(const ReduceArguments& arguments) const {
    const std::int64_t cost = std::min(width_, length_along(across_)) * count_;
    parallel_for(count_of(tiles_), cost, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t tile = begin; tile < end; ++tile) {
        sum_tile(arguments, index_at(tile, tiles_));
      }
    });
  }

 private:
  using Add = void (*)(const Runs*, double*);

  template <class Real>
  static Add adder(bool is_across) {
    return is_across ? dispatch_avx2<add_across<Real>>() : dispatch_avx2<add_along<Real>>();
  }

  std::int64_t length_along(int dim) const { return dim < 0 ? 1 : problem_.x.size(dim); }
  static std::int64_t stride_of(const Operand& operand, int dim) {
    return dim < 0 ? 0 : operand.stride(dim);
  }

  template <class Visit>
  void for_each_run(const std::byte* first, std::int64_t outputs, const Visit& visit) const {
    const Operand& x = problem_.x;
    const std::int64_t bytes = bytes_of(x.dtype);
    const std::int64_t stride = stride_of(x, along_);
    Dims line = filled(x.rank(), 0);
    for (std::int64_t left = count_of(lines_); left > 0; --left, advance(line, lines_)) {
      for (std::int64_t step = 0; step < length_along(along_); step += row_capacity) {
        visit(Runs{load_, first + ((offset_of(line, x.strides) + (step * stride)) * bytes), bytes,
                   std::min(row_capacity, length_along(along_) - step), stride, outputs,
                   stride_of(x, across_)});
      }
    }
  }

  void sum_tile(const ReduceArguments& arguments, Dims index) const {
    const auto& [x, out] = problem_.named();
    const std::int64_t begin = across_ < 0 ? 0 : index[across_] *= width_;
    const std::int64_t outputs = std::min(width_, length_along(across_) - begin);
    const std::byte* const first =
        arguments.data.x + (offset_of(index, x.strides) * bytes_of(x.dtype));
    std::array<double, most_across> totals;
    std::fill_n(totals.data(), outputs, 0);
    for_each_run(first, outputs, [&](const Runs& runs) { add_(&runs, totals.data()); });
    const bool is_mean = problem_.operation == ReduceOp::mean;
    for (std::int64_t at = 0; at < outputs; ++at) {
      if (is_mean) totals[at] /= static_cast<double>(count_);
      if (x.dtype != DType::f64 || std::isfinite(totals[at])) continue;
      // f64 has no wider type to keep its partial sums finite.
      UnboundedSum sum{};
      for_each_run(first + (at * stride_of(x, across_) * 8), 1, [&](const Runs& runs) {
        for (std::int64_t i = 0; i < runs.steps; ++i) {
          sum.add(reinterpret_cast<const double*>(runs.first)[i * runs.step_stride]);
        }
      });
      totals[at] = is_mean ? sum.mean(static_cast<double>(count_)) : sum.sum();
    }
    store_(reinterpret_cast<const std::byte*>(totals.data()), outputs,
           arguments.data.out + (offset_of(index, out.strides) * bytes_of(out.dtype)),
           stride_of(out, across_));
  }

  ReduceProblem problem_;
  /// The last reduced axis, and the kept one with the least stride. Either is -1 if there is none.
  int along_ = -1;
  int across_ = -1;
  /// The sizes that count an output's lines, and those that count tiles of `width_` outputs.
  Dims lines_;
  Dims tiles_;
  std::int64_t width_;
  /// Of an output's elements.
  std::int64_t count_;
  LoadRow load_;
  StoreRow store_;
  Add add_;
};

}  // namespace

Offer sums_in_order(const ReduceProblem& problem, const Planner& /*planner*/) {
  return offer_function<ReduceProblem>("in_order", OrderedSums{problem});
}

}  // namespace gemmet::detail::cpu
