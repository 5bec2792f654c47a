#include "support/attention_operations.hpp"

#include "core/dtypes.hpp"

namespace gemmet::test {

Sample attention_sample(DType dtype, Draw& draw) {
  const std::int64_t queries = draw.between(2, 19);
  const std::int64_t size = draw.among<std::int64_t>({draw.between(2, 19), 64});
  const Dims cache{2, 2, draw.between(2, 70), size};
  return {
      {{"q", dtype, {2, 4, queries, size}},
       {"k", dtype, cache},
       {"v", dtype, cache},
       {"sinks", dtype, {4}},
       {"lengths", DType::i32, {2}},
       {"out", dtype, {2, 4, queries, size}, true},
       {"logsumexp", detail::accumulator_of(dtype), {2, 4, queries}, true}},
      [](Context& ctx, const Views& v) {
        attention(
            ctx, v[0], v[1], v[2], v[5],
            {.causal = Causal::bottom_right, .sinks = v[3], .lengths = v[4], .logsumexp = v[6]});
      }};
}

}  // namespace gemmet::test
