#include "support/attention_gradient_operations.hpp"

#include <gemmet/backward/attention.hpp>
#include <gemmet/backward/grouped_matmul.hpp>

#include "core/dtypes.hpp"
#include "support/grouped_operations.hpp"

namespace gemmet::test {
namespace {

Sample attention_gradients(DType dtype, Draw& draw) {
  const std::int64_t size = draw.among<std::int64_t>({draw.between(2, 19), 64});
  const Dims rows{2, 4, draw.between(2, 19), size};
  const Dims cache{2, 2, draw.between(2, 70), size};
  return {{{"q", dtype, rows},
           {"k", dtype, cache},
           {"v", dtype, cache},
           {"sinks", dtype, {4}},
           {"out", dtype, rows},
           {"logsumexp", detail::accumulator_of(dtype), {2, 4, rows[2]}},
           {"dout", dtype, rows},
           {"dq", dtype, rows, true},
           {"dk", dtype, cache, true},
           {"dv", dtype, cache, true},
           {"dsinks", dtype, {4}, true}},
          [](Context& ctx, const Views& v) {
            attention_backward(ctx, v[0], v[1], v[2], v[4], v[6],
                               {.dq = v[7], .dk = v[8], .dv = v[9], .dsinks = v[10]},
                               {.causal = Causal::bottom_right, .sinks = v[3], .logsumexp = v[5]});
          }};
}

Sample grouped_gradients(DType dtype, Draw& draw) {
  constexpr std::int64_t rows = grouped_index_bound;
  const Dims stack{2, 4 * draw.between(1, 6), draw.between(2, 24)};
  return {{{"x", dtype, {rows, stack[1]}},
           {"w", dtype, stack},
           {"ends", DType::i32, {2}},
           {.name = "take", .dtype = DType::i32, .shape = {rows}, .is_positive = true},
           {"row_weights", dtype, {rows}},
           {"dout", dtype, {rows, stack[2]}},
           {"dx", dtype, {rows, stack[1]}, true},
           {"dw", dtype, stack, true},
           {"drow_weights", dtype, {rows}, true}},
          [](Context& ctx, const Views& v) {
            grouped_matmul_backward(ctx, v[0], v[1], v[2], v[5],
                                    {.dx = v[6], .dw = v[7], .drow_weights = v[8]},
                                    {.take = v[3], .row_weights = v[4]});
          }};
}

}  // namespace

std::vector<Operation> attention_and_expert_gradient_operations() {
  return {{"attention_backward", attention_gradients},
          {"grouped_matmul_backward", grouped_gradients}};
}

}  // namespace gemmet::test
