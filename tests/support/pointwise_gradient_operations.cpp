#include "support/pointwise_gradient_operations.hpp"

#include <gemmet/backward.hpp>

namespace gemmet::test {
namespace {

constexpr bool written = true;
/// Seeded positive integers are below this.
constexpr std::int64_t positive_bound = 102;

Dims some_matrix(Draw& draw) { return {draw.between(2, 19), draw.between(2, 40)}; }

Sample matmul_gradient_sample(DType dtype, Draw& draw) {
  const Dims a = some_matrix(draw);
  const Dims b{a[1], draw.between(2, 32)};
  const Dims out{a[0], b[1]};
  return {{{"a", dtype, a},
           {"b", dtype, b},
           {"bias", dtype, {b[1]}},
           {"preactivation", dtype, out},
           {"dout", dtype, out},
           {"da", dtype, a, written},
           {"db", dtype, b, written},
           {"dbias", dtype, {b[1]}, written}},
          [](Context& ctx, const Views& v) {
            matmul_backward(
                ctx, v[0], v[1], v[4], {v[5], v[6], v[7]},
                {.bias = v[2], .activation = Activation::gelu(), .preactivation = v[3]});
          }};
}

Sample keeping_matmul_sample(DType dtype, Draw& draw) {
  const Dims a = some_matrix(draw);
  const Dims out{a[0], draw.between(2, 32)};
  return {{{"a", dtype, a},
           {"b", dtype, {a[1], out[1]}},
           {"out", dtype, out, written},
           {"preactivation", dtype, out, written}},
          [](Context& ctx, const Views& v) {
            matmul(ctx, v[0], v[1], v[2],
                   {.activation = Activation::gelu(), .preactivation = v[3]});
          }};
}

Sample keeping_gated_sample(DType dtype, Draw& draw) {
  const Dims a{draw.between(2, 19), 8 * draw.between(1, 5)};
  const Dims b{a[1], 8 * draw.between(1, 4)};
  return {{{"a", dtype, a},
           {"b", dtype, b},
           {"gate", dtype, b},
           {"out", dtype, {a[0], b[1]}, written},
           {"preactivation", dtype, {2, a[0], b[1]}, written}},
          [](Context& ctx, const Views& v) {
            matmul(ctx, v[0], v[1], v[3],
                   {.activation = Activation::silu(), .gate = v[2], .preactivation = v[4]});
          }};
}

/// Arrays of one shape, of which those from `first_written` on are outputs.
Operation of_one_shape(std::string name, const std::vector<std::string>& arrays,
                       std::size_t first_written,
                       const std::function<void(Context&, const Views&)>& run) {
  return {std::move(name), [=](DType dtype, Draw& draw) {
            const Dims shape = some_matrix(draw);
            Sample sample{{}, run};
            for (const std::string& array : arrays) {
              const bool is_output = sample.arguments.size() >= first_written;
              sample.arguments.push_back({array, dtype, shape, is_output, 0, !is_output});
            }
            return sample;
          }};
}

Operation unary_gradient(std::string name, decltype(&exp_backward) backward) {
  return of_one_shape(
      std::move(name), {"x", "dout", "dx"}, 2,
      [backward](Context& ctx, const Views& v) { backward(ctx, v[0], v[1], v[2]); });
}

Operation binary_gradient(std::string name, decltype(&add_backward) backward) {
  return {std::move(name), [backward](DType dtype, Draw& draw) {
            const Dims a = some_matrix(draw);
            return Sample{{{"a", dtype, a},
                           {"b", dtype, {a[1]}, false, 0, true},
                           {"dout", dtype, a},
                           {"da", dtype, a, written},
                           {"db", dtype, {a[1]}, written}},
                          [backward](Context& ctx, const Views& v) {
                            backward(ctx, v[0], v[1], v[2], {v[3], v[4]});
                          }};
          }};
}

Operation sum_gradient(std::string name, decltype(&sum_backward) backward) {
  return {std::move(name), [backward](DType dtype, Draw& draw) {
            const Dims x = some_matrix(draw);
            return Sample{{{"dout", dtype, {x[0]}}, {"dx", dtype, x, written, 0b10}},
                          [backward](Context& ctx, const Views& v) {
                            backward(ctx, v[0], v[1], {.axes = 1});
                          }};
          }};
}

Operation extreme_gradient(std::string name, decltype(&amax_backward) backward) {
  return {std::move(name), [backward](DType dtype, Draw& draw) {
            const Dims x = some_matrix(draw);
            return Sample{{{"x", dtype, x},
                           {"out", dtype, {x[0]}},
                           {"dout", dtype, {x[0]}},
                           {"dx", dtype, x, written}},
                          [backward](Context& ctx, const Views& v) {
                            backward(ctx, v[0], v[1], v[2], v[3], {.axes = 1});
                          }};
          }};
}

Sample top_k_gradient_sample(DType dtype, Draw& draw) {
  // One index a row, as random ones would not be distinct.
  const Dims taken{draw.between(2, 19), 1};
  return {{{"dout", dtype, taken},
           {"indices", DType::i32, taken, false, 0, true},
           {"dx", dtype, {taken[0], positive_bound}, written, 0b10}},
          [](Context& ctx, const Views& v) { top_k_backward(ctx, v[1], v[0], v[2]); }};
}

Sample gather_gradient_sample(DType dtype, Draw& draw) {
  const Dims out = some_matrix(draw);
  return {{{"dout", dtype, out},
           {"indices", DType::i32, {out[0]}, false, 0, true},
           {"dx", dtype, {positive_bound, out[1]}, written, 0b1}},
          [](Context& ctx, const Views& v) { gather_backward(ctx, v[1], v[0], {v[2]}); }};
}

Sample rope_gradient_sample(DType dtype, Draw& draw) {
  const Dims x{2, draw.between(2, 5), draw.between(2, 7), draw.among({6, 16})};
  const Dims angles{x[2], x[3] / 2};
  return {{{"dout", dtype, x},
           {"cos", dtype, angles},
           {"sin", dtype, angles},
           {"dx", dtype, x, written}},
          [](Context& ctx, const Views& v) { rope_backward(ctx, v[1], v[2], v[0], v[3]); }};
}

}  // namespace

std::vector<Operation> pointwise_gradient_operations() {
  return {
      {"matmul with a preactivation", keeping_matmul_sample},
      {"matmul with a gate and a preactivation", keeping_gated_sample},
      {"matmul_backward", matmul_gradient_sample},
      of_one_shape("activate_backward", {"x", "dout", "dx"}, 2,
                   [](Context& ctx, const Views& v) {
                     activate_backward(ctx, v[0], Activation::gelu(), v[1], v[2]);
                   }),
      of_one_shape("gated_activate_backward", {"x", "gate", "dout", "dx", "dgate"}, 3,
                   [](Context& ctx, const Views& v) {
                     gated_activate_backward(ctx, v[0], v[1], Activation::silu(), v[2],
                                             {v[3], v[4]});
                   }),
      binary_gradient("add_backward", add_backward),
      binary_gradient("subtract_backward", subtract_backward),
      binary_gradient("multiply_backward", multiply_backward),
      binary_gradient("divide_backward", divide_backward),
      binary_gradient("maximum_backward", maximum_backward),
      binary_gradient("minimum_backward", minimum_backward),
      unary_gradient("exp_backward", exp_backward),
      unary_gradient("log_backward", log_backward),
      unary_gradient("sqrt_backward", sqrt_backward),
      unary_gradient("rsqrt_backward", rsqrt_backward),
      sum_gradient("sum_backward", sum_backward),
      sum_gradient("mean_backward", mean_backward),
      extreme_gradient("amax_backward", amax_backward),
      extreme_gradient("amin_backward", amin_backward),
      {"top_k_backward", top_k_gradient_sample},
      {"gather_backward", gather_gradient_sample},
      {"rope_backward", rope_gradient_sample},
  };
}

}  // namespace gemmet::test
