#pragma once

// The samples of grouped_matmul and route.

#include "support/operations.hpp"

namespace gemmet::test {

/// Seeded positive integers are below this.
inline constexpr std::int64_t grouped_index_bound = 102;

inline Sample grouped_product(DType dtype, Draw& draw) {
  constexpr std::int64_t rows = grouped_index_bound;
  const std::int64_t n = draw.between(2, 24);
  const std::int64_t k = 4 * draw.between(1, 6);
  return {{{"x", dtype, {rows, k}, false, 0b1},
           {"w", dtype, {2, k, n}},
           {"ends", DType::i32, {2}},
           {.name = "take", .dtype = DType::i32, .shape = {rows}, .is_positive = true},
           {.name = "put", .dtype = DType::i64, .shape = {rows}, .is_positive = true},
           {"row_weights", dtype, {rows}},
           {"out", dtype, {rows, n}, true, 0b1}},
          [](Context& ctx, const Views& v) {
            grouped_matmul(ctx, v[0], v[1], v[2], v[6],
                           {.take = v[3], .put = v[4], .row_weights = v[5]});
          }};
}

inline Sample routing_sample(DType dtype, Draw& draw) {
  const Dims choices{draw.between(2, 40), draw.between(2, 4)};
  const Dims rows{choices[0] * choices[1]};
  return {{{"weights", dtype, choices},
           {.name = "choices", .dtype = DType::i32, .shape = choices, .is_positive = true},
           {"ends", DType::i32, {grouped_index_bound}, true, 0b1},
           {"tokens", DType::i64, rows, true},
           {"row_weights", dtype, rows, true}},
          [](Context& ctx, const Views& v) { route(ctx, v[1], v[2], v[3], {v[0], v[4]}); }};
}

}  // namespace gemmet::test
