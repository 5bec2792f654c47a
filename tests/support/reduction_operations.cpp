#include "support/reduction_operations.hpp"

namespace gemmet::test {
namespace {

/// x, whose second dimension may grow, and an out without that dimension.
std::vector<Argument> x_and_out(DType dtype, DType result, Draw& draw) {
  const Dims x{draw.between(2, 9), draw.between(2, 300), draw.between(2, 19)};
  return {{.name = "x", .dtype = dtype, .shape = x, .free_dims = 2},
          {.name = "out", .dtype = result, .shape = {x[0], x[2]}, .is_output = true}};
}

}  // namespace

Operation over_an_axis(std::string name, decltype(&sum) reduce) {
  return {std::move(name), [reduce](DType dtype, Draw& draw) {
            return Sample{x_and_out(dtype, dtype, draw), [reduce](Context& ctx, const Views& v) {
                            reduce(ctx, v[0], v[1], {.axes = 1});
                          }};
          }};
}

Sample argmax_sample(DType dtype, Draw& draw) {
  return {x_and_out(dtype, DType::i64, draw),
          [](Context& ctx, const Views& v) { argmax(ctx, v[0], v[1], {.axis = 1}); }};
}

Sample top_k_sample(DType dtype, Draw& draw) {
  const Dims x{draw.between(2, 9), draw.between(20, 300)};
  const Dims result{x[0], draw.between(2, 20)};
  return {{{.name = "x", .dtype = dtype, .shape = x, .free_dims = 2},
           {.name = "values", .dtype = dtype, .shape = result, .is_output = true},
           {.name = "indices", .dtype = DType::i32, .shape = result, .is_output = true}},
          [](Context& ctx, const Views& v) { top_k(ctx, v[0], v[1], v[2]); }};
}

}  // namespace gemmet::test
