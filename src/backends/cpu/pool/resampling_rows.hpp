#pragma once

#include "backends/common/resampling_problems.hpp"
#include "backends/cpu/common/row_ops.hpp"

namespace gemmet::detail::cpu {

/// A range of the target's rows.
struct ResamplingTask {
  const Resampling& work;
  LoadRow load;
  StoreRow store;
  std::int64_t element_bytes;
  std::int64_t begin;
  std::int64_t end;
};

using ResamplingKernel = void (*)(const ResamplingTask*);

/// A row has all the channels, and vectors run along them. Null if the problem does not suit.
ResamplingKernel channel_resampler(const ResamplingProblem& problem);
/// A row has one channel.
ResamplingKernel row_resampler(const ResamplingProblem& problem);

inline ResamplingStrides plane_of(const Resampling& work, std::int64_t image,
                                  std::int64_t channel) {
  const auto offset = [&](std::int64_t ResamplingStrides::* operand) {
    return (image * work.image_strides.*operand) + (channel * work.channel_strides.*operand);
  };
  return {offset(&ResamplingStrides::source), offset(&ResamplingStrides::marks),
          offset(&ResamplingStrides::target)};
}

}  // namespace gemmet::detail::cpu
