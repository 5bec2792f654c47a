#include "backends/cpu/pool/overflow.hpp"

#include "backends/cpu/common/convert.hpp"
#include "backends/cpu/pool/taps.hpp"
#include "core/compensated_sum.hpp"
#include "core/dtypes.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cpu {

OverflowGuard::OverflowGuard(const PoolProblem& problem)
    : averages_(!problem.is_max),
      pooling_(pooling_of(problem)),
      dtype_(problem.x.dtype),
      load_(converting_loader(problem.x)),
      store_(converting_storer(DType::f64, problem.out)) {}

double OverflowGuard::mean_of(const std::byte* plane, const Dims& index) const {
  Dims counts;
  Dims strides;
  long double divisor = 1;
  for (const PoolingAxis& axis : pooling_.axes) {
    const Taps taps{axis, index[counts.size()], pooling_.counts_padding};
    plane += taps.first * axis.strides.x * bytes_of(dtype_);
    counts.push_back(taps.count);
    strides.push_back(axis.strides.x);
    divisor *= static_cast<long double>(taps.divisor);
  }
  CompensatedSum<long double> sum;
  Dims tap = filled(counts.size(), 0);
  for (std::int64_t left = count_of(counts); left > 0; --left, advance(tap, counts)) {
    const std::byte* const element = plane + (offset_of(tap, strides) * bytes_of(dtype_));
    const auto read = [&](auto value) -> long double {
      load_(element, 1, 1, reinterpret_cast<std::byte*>(&value));
      return value;
    };
    sum.add(dtype_ == DType::f64 ? read(0.0) : read(0.0F));
  }
  return static_cast<double>(sum.value() / divisor);
}

void OverflowGuard::average_again(const PoolArguments& arguments) const {
  Dims shape{pooling_.images, pooling_.channels};
  Dims strides{pooling_.image_strides.out, pooling_.channel_strides.out};
  for (const PoolingAxis& axis : pooling_.axes) {
    shape.push_back(axis.outputs);
    strides.push_back(axis.strides.out);
  }
  const std::int64_t bytes = bytes_of(dtype_);
  constexpr std::int64_t cost = 64;
  parallel_for(count_of(shape), cost, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t output = begin; output < end; ++output) {
      const Dims index = index_at(output, shape);
      const std::int64_t plane =
          (index[0] * pooling_.image_strides.x) + (index[1] * pooling_.channel_strides.x);
      const double mean =
          mean_of(arguments.data.x + (plane * bytes), part_of(index, 2, index.size()));
      store_(reinterpret_cast<const std::byte*>(&mean), 1,
             arguments.data.out + (offset_of(index, strides) * bytes), 1);
    }
  });
}

}  // namespace gemmet::detail::cpu
