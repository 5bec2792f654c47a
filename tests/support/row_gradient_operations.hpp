#pragma once

#include <gemmet/backward/norm.hpp>
#include <gemmet/backward/softmax.hpp>

#include "support/operations.hpp"

namespace gemmet::test {

inline Sample layer_norm_backward_sample(DType dtype, Draw& draw) {
  const Dims x{draw.between(2, 40), draw.between(2, 40)};
  return {{{"x", dtype, x},
           {"dout", dtype, x},
           {"scale", dtype, {x[1]}},
           {"bias", dtype, {x[1]}},
           {"dx", dtype, x, true},
           {"dscale", dtype, {x[1]}, true},
           {"dbias", dtype, {x[1]}, true}},
          [](Context& ctx, const Views& v) {
            layer_norm_backward(ctx, v[0], v[1], {v[4], v[5], v[6]}, {v[2], v[3]});
          }};
}

inline Sample rms_norm_backward_sample(DType dtype, Draw& draw) {
  const Dims x{draw.between(2, 40), draw.between(2, 40)};
  return {{{"x", dtype, x},
           {"dout", dtype, x},
           {"residual", dtype, x},
           {"dsum", dtype, x},
           {"dx", dtype, x, true},
           {"dresidual", dtype, x, true}},
          [](Context& ctx, const Views& v) {
            rms_norm_backward(ctx, v[0], v[1], {.dx = v[4], .dresidual = v[5], .dsum = v[3]},
                              {.residual = v[2]});
          }};
}

template <decltype(&softmax_backward) Backward>
Sample softmax_backward_sample(DType dtype, Draw& draw) {
  const Dims out{draw.between(2, 40), draw.between(2, 40)};
  return {{{"out", dtype, out}, {"dout", dtype, out}, {"dx", dtype, out, true}},
          [](Context& ctx, const Views& v) { Backward(ctx, v[0], v[1], v[2], {}); }};
}

/// The last but one is out, or dout.
template <bool IsBackward>
Sample cross_entropy_sample(DType dtype, Draw& draw) {
  // Seeded positive integers are below 102.
  const Dims logits{draw.between(2, 40), draw.between(102, 120)};
  return {{{"logits", dtype, logits},
           {.name = "targets", .dtype = DType::i32, .shape = {logits[0]}, .is_positive = true},
           {"weight", dtype, {logits[1]}},
           {IsBackward ? "dout" : "out", dtype, {logits[0]}, !IsBackward},
           {"dlogits", dtype, logits, true}},
          [](Context& ctx, const Views& v) {
            const CrossEntropyOptions options{
                .reduction = LossReduction::none, .weight = v[2], .dlogits = v[4]};
            if (IsBackward) return cross_entropy_backward(ctx, v[0], v[1], v[3], v[4], options);
            cross_entropy(ctx, v[0], v[1], v[3], options);
          }};
}

}  // namespace gemmet::test
