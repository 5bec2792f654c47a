// Softmax with a row in each lane of the vectors, for rows that are short or not contiguous.

#include <cmath>
#include <limits>

#include "backends/cpu/candidates.hpp"
#include "backends/cpu/epilogue.hpp"
#include "backends/cpu/parallel.hpp"
#include "backends/cpu/simd.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/row_math.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cpu {
namespace {

constexpr std::int64_t tile_bytes = 64 << 10;
constexpr std::int64_t least_lanes = 8;
constexpr std::int64_t most_lanes = 128;

/// SoftmaxRow's arithmetic, in place, on `length` lines, each of which has one element of each of
/// `lanes` rows.
template <class Real, bool IsLog>
GEMMET_INLINE void softmax_of_tile(std::byte* tile, std::int64_t length, std::int64_t lanes,
                                   double scale) {
  const SoftmaxScale<Real> factors{static_cast<Real>(scale)};
  Real* const first = reinterpret_cast<Real*>(tile);
  Real* const end = first + (length * lanes);
  std::array<Real, most_lanes> tops;
  std::fill_n(tops.data(), lanes, -std::numeric_limits<Real>::infinity());
  for (const Real* line = first; line < end; line += lanes) {
    for (std::int64_t lane = 0; lane < lanes; ++lane) {
      tops[lane] = larger(tops[lane], factors.before * line[lane]);
    }
  }
  std::array<double, most_lanes> sums{};
  for (Real* line = first; line < end; line += lanes) {
#pragma omp simd
    for (std::int64_t lane = 0; lane < lanes; ++lane) {
      const Real exponent = factors.exponent(line[lane], tops[lane]);
      const Real power = decay<false>(exponent);
      line[lane] = IsLog ? exponent : power;
      sums[lane] += power;
    }
  }
  std::array<Real, most_lanes> last_steps;
  for (std::int64_t lane = 0; lane < lanes; ++lane) {
    const auto sum = static_cast<Real>(sums[lane]);
    last_steps[lane] = IsLog ? std::log(sum) : 1 / sum;
  }
  for (Real* line = first; line < end; line += lanes) {
    for (std::int64_t lane = 0; lane < lanes; ++lane) {
      line[lane] = IsLog ? line[lane] - last_steps[lane] : line[lane] * last_steps[lane];
    }
  }
}

template <class Real>
auto tile_runner(Kind kind) {
  return kind == Kind::softmax ? widest<softmax_of_tile<Real, false>>()
                               : widest<softmax_of_tile<Real, true>>();
}

std::int64_t lanes_that_fit(const Operand& x) {
  const std::int64_t lanes = tile_bytes / bytes_of(accumulator_of(x.dtype)) / x.size(-1);
  return std::min(lanes - (lanes % least_lanes), most_lanes);
}

class AcrossRows final : public Plan {
 public:
  explicit AcrossRows(const Problem& problem)
      : Plan("across_rows"),
        x_(problem.a),
        out_(problem.out),
        lanes_(std::min(lanes_that_fit(x_), x_.size(-2))),
        tiles_(joined(part_of(x_.shape, 0, x_.rank() - 2), {divide_up(x_.size(-2), lanes_)})),
        read_(widener(x_)),
        write_(narrower(out_)),
        softmax_(x_.dtype == DType::f64 ? tile_runner<double>(problem.kind)
                                        : tile_runner<float>(problem.kind)) {}

  void run(Queue& /*queue*/, const Arguments& given) const override {
    const Arguments arguments = Epilogue::resolve(given);
    const std::int64_t cost = 4 * lanes_ * x_.size(-1);
    parallel_for(count_of(tiles_), cost, [&](std::int64_t begin, std::int64_t end) {
      Dims counters = index_at(begin, tiles_);
      for (std::int64_t tile = begin; tile < end; ++tile, advance(counters, tiles_)) {
        Dims index = counters;
        index[index.size() - 1] *= lanes_;
        run_tile(arguments, index);
      }
    });
  }

 private:
  void run_tile(const Arguments& arguments, const Dims& first_row) const {
    const std::int64_t lanes = std::min(lanes_, x_.size(-2) - first_row[first_row.size() - 1]);
    const std::int64_t length = x_.size(-1);
    const std::int64_t bytes = bytes_of(x_.dtype);
    const std::int64_t line_bytes = lanes * bytes_of(accumulator_of(x_.dtype));
    const std::byte* const x = arguments.data.a + (offset_of(first_row, x_.strides) * bytes);
    std::byte* const out = arguments.data.out + (offset_of(first_row, out_.strides) * bytes);
    alignas(64) std::array<std::byte, tile_bytes> tile;
    for (std::int64_t at = 0; at < length; ++at) {
      read_(x + (at * x_.stride(-1) * bytes), x_.stride(-2), lanes,
            tile.data() + (at * line_bytes));
    }
    softmax_(tile.data(), length, lanes, arguments.alpha.value.real());
    for (std::int64_t at = 0; at < length; ++at) {
      write_(tile.data() + (at * line_bytes), lanes, out + (at * out_.stride(-1) * bytes),
             out_.stride(-2));
    }
  }

  Operand x_;
  Operand out_;
  std::int64_t lanes_;
  Dims tiles_;
  Widen read_;
  Narrow write_;
  decltype(&softmax_of_tile<float, false>) softmax_;
};

}  // namespace

Offer across_rows(const Problem& problem, const Planner& /*planner*/) {
  if (problem.c || problem.d) return refusal("it takes no mask");
  if (problem.a.rank() < 2 || lanes_that_fit(problem.a) == 0) {
    return refusal("there is one row, or the rows are too long");
  }
  return offer<AcrossRows>(problem);
}

}  // namespace gemmet::detail::cpu
