#include "support/resampling_operations.hpp"

#include <gemmet/backward/pool.hpp>

namespace gemmet::test {
namespace {

constexpr unsigned height_and_width = 0b1100;

Dims some_images(Draw& draw) {
  return {2, draw.among({3, 8}), draw.between(4, 9), draw.between(4, 9)};
}

Sample max_gradient(DType dtype, Draw& draw) {
  const Dims x = some_images(draw);
  return {{{"x", dtype, x},
           {"dout", dtype, max_pool_shape(x, 2, {.stride = 1})},
           {"dx", dtype, x, true}},
          [](Context& ctx, const Views& v) {
            max_pool_backward(ctx, v[0], 2, v[1], v[2], {.stride = 1});
          }};
}

Sample average_gradient(DType dtype, Draw& draw) {
  const Dims x = some_images(draw);
  return {
      {{"dout", dtype, avg_pool_shape(x, 2, {.stride = 1})}, {"dx", dtype, x, true}},
      [](Context& ctx, const Views& v) { avg_pool_backward(ctx, 2, v[0], v[1], {.stride = 1}); }};
}

Sample global_max_gradient(DType dtype, Draw& draw) {
  const Dims x = some_images(draw);
  return {{{"x", dtype, x}, {"dout", dtype, {x[0], x[1]}}, {"dx", dtype, x, true}},
          [](Context& ctx, const Views& v) { global_max_pool_backward(ctx, v[0], v[1], v[2]); }};
}

Sample global_average_gradient(DType dtype, Draw& draw) {
  const Dims x = some_images(draw);
  return {{{"dout", dtype, {x[0], x[1]}}, {"dx", dtype, x, true, height_and_width}},
          [](Context& ctx, const Views& v) { global_avg_pool_backward(ctx, v[0], v[1]); }};
}

Operation resizing(std::string name, const char* input, const char* output, decltype(&resize) run) {
  return {
      std::move(name), [=](DType dtype, Draw& draw) {
        const Dims x = some_images(draw);
        return Sample{
            {{input, dtype, x, false, height_and_width},
             {output, dtype, resize_shape(x, draw.between(2, 12)), true, height_and_width}},
            [run](Context& ctx, const Views& v) { run(ctx, v[0], v[1], {ResizeMode::linear}); }};
      }};
}

}  // namespace

std::vector<Operation> resampling_operations() {
  return {{"max_pool_backward", max_gradient},
          {"avg_pool_backward", average_gradient},
          {"global_max_pool_backward", global_max_gradient},
          {"global_avg_pool_backward", global_average_gradient},
          resizing("resize", "x", "out", resize),
          resizing("resize_backward", "dout", "dx", resize_backward)};
}

}  // namespace gemmet::test
