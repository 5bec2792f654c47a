// A token gives the bits that it gave in a batch, whatever the other tokens and their routing.

#include "core/dtypes.hpp"
#include "support/conformance.hpp"
#include "support/grouped_case.hpp"
#include "support/invariance.hpp"
#include "support/packed.hpp"

namespace gemmet::test {
namespace {

class InvariantExperts : public InvarianceTest {
 protected:
  /// Each token goes to `top` experts. Its rows are taken from x, and weighed and put into out.
  void check_layer(bool combines, bool is_packed = false) {
    const DType dtype = is_packed ? draw().among({DType::f16, DType::bf16}) : any_real_dtype();
    const DType out_dtype = draw().one_in(3) ? detail::accumulator_of(dtype) : dtype;
    const std::int64_t groups = draw().among({1, 3, 8});
    const std::int64_t top = combines ? draw().between(1, 3) : 1;
    const std::int64_t tokens = any_size(is_gpu() ? 900 : 120);
    const std::int64_t k = any_size(is_gpu() ? 900 : 200);
    const std::int64_t n = any_size(is_gpu() ? 300 : 80);
    const Placement placement = draw().among({k_major_stack(), Placement{}, any_placement(3)});
    const View w = random(dtype, {groups, k, n}, placement);
    GroupedMatmulOptions options;
    if (draw().one_in(2)) options.gate = random(dtype, {groups, k, n}, placement);
    PackedWeights packed;
    PackedWeights packed_gate;
    if (is_packed) {
      WeightsCase spec = draw_weights(draw(), {groups, n, k});
      packed = RandomWeights{spec}.pack(ctx());
      ++spec.seed;
      packed_gate = RandomWeights{spec}.pack(ctx());
      if (std::exchange(options.gate, std::nullopt)) options.packed_gate = &packed_gate;
    }
    if (draw().one_in(2)) options.bias = random(out_dtype, {groups, n});
    const auto activations = every_activation();
    if (draw().one_in(2)) {
      options.activation = activations[draw().between(0, std::ssize(activations) - 1)];
    }
    std::vector<std::int64_t> choices(tokens * top);
    for (std::int64_t& choice : choices) {
      choice = draw().one_in(2) ? 0 : draw().between(0, groups - 1);
    }

    const auto run = [&](const Arrays& in, const Arrays& out) {
      const std::int64_t rows = in[0].shape()[0] * top;
      Tensor ends = ctx().empty(DType::i32, {groups});
      Tensor order = ctx().empty(DType::i64, {rows});
      Tensor row_weights = ctx().empty(dtype, {rows});
      route(ctx(), in[1], ends, order, {in[2], row_weights});
      GroupedMatmulOptions own = options;
      const auto multiply = [&](const View& x, const View& to) {
        is_packed ? grouped_matmul(ctx(), x, packed, ends, to, own)
                  : grouped_matmul(ctx(), x, w, ends, to, own);
      };
      if (combines) {
        own.take = own.put = order;
        own.row_weights = row_weights;
        multiply(in[0], out[0]);
      } else {
        // The rows are sorted into copies, which lie anywhere.
        const View x =
            random(dtype, in[0].shape(), draw().one_in(2) ? any_placement(2) : Placement{});
        const View sorted =
            random(out_dtype, out[0].shape(), draw().one_in(2) ? any_placement(2) : Placement{});
        gather(ctx(), in[0], order, x);
        multiply(x, sorted);
        scatter(ctx(), sorted, order, out[0]);
      }
      ctx().synchronize();
    };
    expect_invariant({.inputs = {random(dtype, {tokens, k}), indices(choices, {tokens, top}),
                                 random(dtype, {tokens, top})},
                      .outputs = {random(out_dtype, {tokens, n})},
                      .run = run,
                      .takes_batches = false});
  }
};

TEST_P(InvariantExperts, SortedRows) {
  for_each_case(731, [&] { check_layer(false); });
}

TEST_P(InvariantExperts, RowsThatAreTakenAndPut) {
  for_each_case(732, [&] { check_layer(true); });
}

TEST_P(InvariantExperts, ByPackedWeights) {
  for_each_case(733, [&] { check_layer(draw().one_in(2), true); });
}

GEMMET_ON_CPU_AND_CUDA(InvariantExperts);

}  // namespace
}  // namespace gemmet::test
