// Softmax with a row in each SIMD lane, for rows that are short or not contiguous.

#include <cmath>
#include <limits>

#include "backends/cpu/common/parallel.hpp"
#include "backends/cpu/common/row_ops.hpp"
#include "backends/cpu/common/scalars.hpp"
#include "backends/cpu/common/simd.hpp"
#include "backends/cpu/norm/candidates.hpp"
#include "backends/cpu/norm/f64_exponential.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/row_math.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cpu {
namespace {

constexpr std::int64_t tile_bytes = 64 << 10;
constexpr std::int64_t least_lanes = 8;
constexpr std::int64_t most_lanes = 128;

/// SoftmaxRow's arithmetic, in place, on a column-major tile of `lanes` rows by `length`.
template <class Real, bool IsLog>
GEMMET_INLINE void softmax_of_tile(std::byte* tile, std::int64_t length, std::int64_t lanes,
                                   double scale) {
  const SoftmaxScale<Real> factors{static_cast<Real>(scale)};
  Real* const first = reinterpret_cast<Real*>(tile);
  Real* const end = first + (length * lanes);
  std::array<Real, most_lanes> maxima;
  std::fill_n(maxima.data(), lanes, -std::numeric_limits<Real>::infinity());
  for (const Real* column = first; column < end; column += lanes) {
    for (std::int64_t lane = 0; lane < lanes; ++lane) {
      maxima[lane] = larger(maxima[lane], factors.before * column[lane]);
    }
  }
  std::array<double, most_lanes> sums{};
  for (Real* column = first; column < end; column += lanes) {
#pragma omp simd
    for (std::int64_t lane = 0; lane < lanes; ++lane) {
      const Real exponent = factors.exponent(column[lane], maxima[lane]);
      Real power = 0;
      if constexpr (sizeof(Real) == 8) {
        power = f64_exponential(exponent);
      } else {
        power = exponential(exponent);
      }
      column[lane] = IsLog ? exponent : power;
      sums[lane] += power;
    }
  }
  std::array<Real, most_lanes> normalisers;
  for (std::int64_t lane = 0; lane < lanes; ++lane) {
    const auto sum = static_cast<Real>(sums[lane]);
    normalisers[lane] = IsLog ? std::log(sum) : 1 / sum;
  }
  for (Real* column = first; column < end; column += lanes) {
    for (std::int64_t lane = 0; lane < lanes; ++lane) {
      column[lane] = IsLog ? column[lane] - normalisers[lane] : column[lane] * normalisers[lane];
    }
  }
}

template <class Real>
auto tile_runner(bool is_log) {
  return is_log ? dispatch_avx512<softmax_of_tile<Real, true>>()
                : dispatch_avx512<softmax_of_tile<Real, false>>();
}

std::int64_t lanes_that_fit(const Operand& x) {
  const std::int64_t lanes = tile_bytes / bytes_of(accumulator_of(x.dtype)) / x.size(-1);
  return std::min(lanes - (lanes % least_lanes), most_lanes);
}

class AcrossRows final : public PlanFor<SoftmaxProblem> {
 public:
  explicit AcrossRows(const SoftmaxProblem& problem)
      : PlanFor("across_rows"),
        x_(problem.x),
        out_(problem.out),
        lanes_(std::min(lanes_that_fit(x_), x_.size(-2))),
        tiles_(joined(part_of(x_.shape, 0, x_.rank() - 2), {divide_up(x_.size(-2), lanes_)})),
        load_(row_loader(x_)),
        store_(row_storer(out_)),
        softmax_(x_.dtype == DType::f64 ? tile_runner<double>(problem.is_log)
                                        : tile_runner<float>(problem.is_log)) {}

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    const double scale = value_of(arguments.scale).real();
    const std::int64_t cost = 4 * lanes_ * x_.size(-1);
    parallel_for(count_of(tiles_), cost, [&](std::int64_t begin, std::int64_t end) {
      Dims counters = index_at(begin, tiles_);
      for (std::int64_t tile = begin; tile < end; ++tile, advance(counters, tiles_)) {
        Dims index = counters;
        index[index.size() - 1] *= lanes_;
        run_tile(arguments, scale, index);
      }
    });
  }

 private:
  void run_tile(const Arguments& arguments, double scale, const Dims& first_row) const {
    const std::int64_t lanes = std::min(lanes_, x_.size(-2) - first_row[first_row.size() - 1]);
    const std::int64_t length = x_.size(-1);
    const std::int64_t bytes = bytes_of(x_.dtype);
    const std::int64_t column_bytes = lanes * bytes_of(accumulator_of(x_.dtype));
    const std::byte* const x = arguments.data.x + (offset_of(first_row, x_.strides) * bytes);
    std::byte* const out = arguments.data.out + (offset_of(first_row, out_.strides) * bytes);
    alignas(64) std::array<std::byte, tile_bytes> tile;
    for (std::int64_t at = 0; at < length; ++at) {
      load_(x + (at * x_.stride(-1) * bytes), x_.stride(-2), lanes,
            tile.data() + (at * column_bytes));
    }
    softmax_(tile.data(), length, lanes, scale);
    for (std::int64_t at = 0; at < length; ++at) {
      store_(tile.data() + (at * column_bytes), lanes, out + (at * out_.stride(-1) * bytes),
             out_.stride(-2));
    }
  }

  Operand x_;
  Operand out_;
  std::int64_t lanes_;
  Dims tiles_;
  LoadRow load_;
  StoreRow store_;
  decltype(&softmax_of_tile<float, false>) softmax_;
};

}  // namespace

Offer softmax_across_rows(const SoftmaxProblem& problem, const Planner& /*planner*/) {
  if (problem.lengths || problem.causal != Causal::none) return refusal("it takes no mask");
  if (problem.x.rank() < 2 || lanes_that_fit(problem.x) == 0) {
    return refusal("there is one row, or the rows are too long");
  }
  return offer<AcrossRows>(problem);
}

}  // namespace gemmet::detail::cpu
