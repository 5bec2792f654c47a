#include "support/indexing_operations.hpp"

namespace gemmet::test {
namespace {

/// Seeded positive integers are below this.
constexpr std::int64_t index_bound = 102;

Argument index_argument(std::string name, const Dims& shape) {
  return {.name = std::move(name), .dtype = DType::i32, .shape = shape, .is_positive = true};
}

Sample scattering(DType dtype, Draw& draw, bool add) {
  const Dims x{draw.between(2, 40), draw.between(2, 16)};
  return {{{"x", dtype, x},
           index_argument("indices", {x[0]}),
           {"out", dtype, {index_bound, x[1]}, true, 0b1}},
          [add](Context& ctx, const Views& v) { scatter(ctx, v[0], v[1], v[2], {.add = add}); }};
}

}  // namespace

Sample gather_sample(DType dtype, Draw& draw) {
  const Dims out{draw.between(2, 40), draw.between(2, 16)};
  return {{{"x", dtype, {index_bound, out[1]}, false, 0b1},
           index_argument("indices", {out[0]}),
           {"out", dtype, out, true}},
          [](Context& ctx, const Views& v) { gather(ctx, v[0], v[1], v[2]); }};
}

Sample scatter_sample(DType dtype, Draw& draw) { return scattering(dtype, draw, false); }
Sample scatter_add_sample(DType dtype, Draw& draw) { return scattering(dtype, draw, true); }

Sample rope_sample(DType dtype, Draw& draw) {
  const Dims x{2, draw.between(2, 5), draw.between(2, 7), draw.among({6, 16})};
  const Dims angles{index_bound, x[3] / 2};
  return {
      {{"x", dtype, x},
       {"cos", dtype, angles},
       {"sin", dtype, angles},
       index_argument("positions", {x[0], x[2]}),
       {"out", dtype, x, true}},
      [](Context& ctx, const Views& v) { rope(ctx, v[0], v[1], v[2], v[4], {.positions = v[3]}); }};
}

Sample rope_and_append_sample(DType dtype, Draw& draw) {
  const Dims q{2, 4, draw.between(2, 7), draw.among({6, 16})};
  const Dims k{2, 2, q[2], q[3]};
  const Dims cache{2, 2, 8, q[3]};
  const Dims angles{8, q[3] / 2};
  return {{{"q", dtype, q},
           {"k", dtype, k},
           {"v", dtype, k},
           {"cos", dtype, angles},
           {"sin", dtype, angles},
           {"out", dtype, q, true},
           {"k_cache", dtype, cache, true},
           {"v_cache", dtype, cache, true}},
          [](Context& ctx, const Views& v) {
            rope_and_append(ctx, v[0], v[1], v[2], v[3], v[4], v[5], v[6], v[7]);
          }};
}

}  // namespace gemmet::test
