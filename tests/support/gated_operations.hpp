#pragma once

// The samples of matmul's norm and gate, and of gated_activate.

#include "support/operations.hpp"

namespace gemmet::test {

inline Sample normalised_product(DType dtype, Draw& draw) {
  const std::int64_t m = draw.between(2, 12);
  const std::int64_t n = draw.between(2, 40);
  const std::int64_t k = 4 * draw.between(1, 9);
  return {{{"a", dtype, {m, k}},
           {"b", dtype, {k, n}},
           {"norm.scale", dtype, {k}},
           {"norm.bias", dtype, {k}},
           {"out", dtype, {m, n}, true}},
          [](Context& ctx, const Views& v) {
            matmul(ctx, v[0], v[1], v[4], {.norm = InputNorm{v[2], v[3], 1e-5, true}});
          }};
}

inline Sample gated_product(DType dtype, Draw& draw) {
  Sample sample = normalised_product(dtype, draw);
  const Dims& b = sample.arguments[1].shape;
  sample.arguments[2] = {"gate", dtype, b};
  sample.arguments[3] = {"gate_bias", dtype, {b[1]}};
  sample.run = [](Context& ctx, const Views& v) {
    matmul(ctx, v[0], v[1], v[4],
           {.activation = Activation::silu(), .gate = v[2], .gate_bias = v[3]});
  };
  return sample;
}

inline Sample gated_activation(DType dtype, Draw& draw) {
  const Dims shape{draw.between(2, 9), draw.between(2, 70)};
  return {{{"x", dtype, shape}, {"gate", dtype, shape}, {"out", dtype, shape, true}},
          [](Context& ctx, const Views& v) {
            gated_activate(ctx, v[0], v[1], Activation::gelu(), v[2]);
          }};
}

}  // namespace gemmet::test
