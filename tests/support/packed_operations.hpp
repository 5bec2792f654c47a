#pragma once

// The sample of matmul by packed weights. It packs them at each run, so that faults strike that
// too.

#include "support/operations.hpp"

namespace gemmet::test {

inline Sample packed_product(DType dtype, Draw& draw) {
  const std::int64_t m = draw.between(2, 12);
  const std::int64_t n = draw.between(2, 40);
  constexpr unsigned any_k = 0b10;
  return {{{"a", dtype, {m, 8 * draw.between(1, 20)}, false, any_k},
           {"bias", dtype, {n}},
           {"out", dtype, {m, n}, true}},
          [n](Context& ctx, const Views& v) {
            const Dims shape{n, v[0].shape()[-1]};
            std::vector<float> weights(n * shape[1]);
            for (std::size_t i = 0; i < weights.size(); ++i) {
              weights[i] = static_cast<float>(i % 13);
            }
            const PackedWeights b =
                quantise_weights(ctx, ConstView{weights, shape}, {.group_size = 0});
            matmul(ctx, v[0], b, v[2], {.bias = v[1]});
          }};
}

}  // namespace gemmet::test
