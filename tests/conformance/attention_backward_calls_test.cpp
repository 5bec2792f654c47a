// attention_backward's known values, finite differences, and the calls that it refuses.

#include <cfloat>
#include <gemmet/backward/attention.hpp>

#include "core/dtypes.hpp"
#include "support/attention_backward_case.hpp"
#include "tune/samples.hpp"

namespace gemmet::test {
namespace {

class AttentionBackwardCalls : public AttentionBackwardTest {
 protected:
  struct Known {
    Floats q, k, v, dout;
    AttentionOptions options;
    Floats dq, dk, dv;
  };

  /// One number a token, first in a head of zeros.
  Tensor tokens(const Floats& numbers) {
    Tensor all = full(0, {1, 1, numbers.size(), head_size}, dtype);
    const Tensor firsts = tensor(numbers, {1, 1, numbers.size()}, dtype);
    copy(ctx(), firsts, all.select(3, 0));
    return all;
  }
  Tensor indices(const Floats& numbers) { return tensor(numbers, {numbers.size()}, DType::i32); }

  /// With a scale of 1, under every plan.
  void expect(Known known, float tolerance) {
    const Tensor q = tokens(known.q);
    const Tensor k = tokens(known.k);
    const Tensor v = tokens(known.v);
    const Tensor dout = tokens(known.dout);
    Tensor out = tokens(known.q);
    Tensor logsumexp = full(NAN, {1, 1, known.q.size()}, detail::accumulator_of(dtype));
    known.options.scale = 1;
    known.options.logsumexp = logsumexp;
    attention(ctx(), q, k, v, out, known.options);
    std::array gradients{tokens(known.q), tokens(known.k), tokens(known.v)};
    const detail::Call call = watched(ctx(), [&] {
      attention_backward(ctx(), q, k, v, out, dout, {gradients[0], gradients[1], gradients[2]},
                         known.options);
    });
    for (const Way& way : backward_ways(call, head_size == 64 && dtype == DType::bf16)) {
      for (Tensor& gradient : gradients) fill(ctx(), std::nan(""), gradient);
      way.run(nullptr);
      for (std::size_t at = 0; const Floats& right : {known.dq, known.dk, known.dv}) {
        EXPECT_THAT(values(gradients.at(at).select(3, 0)),
                    testing::Pointwise(testing::FloatNear(tolerance), right))
            << way.plan->name() << ", gradient " << at;
        ++at;
      }
    }
  }

  void expect_known_values() {
    const float tolerance = size_in_bits(dtype) == 16 ? 0x1p-8F : 1e-6F;
    expect({{1},
            {0, 4},
            {0, 1},
            {1},
            {.softcap = 2},
            {0.031325F},
            {-0.110846F, 0.007831F},
            {0.126966F, 0.873034F}},
           tolerance);

    const Tensor query_starts = indices({0, 0, 1, 1});
    const Tensor key_starts = indices({0, 2, 4, 5});
    expect({{0},
            Floats(5),
            {1, 2, 3, 5, 9},
            {1},
            {.query_starts = query_starts, .key_starts = key_starts},
            {0},
            Floats(5),
            {0, 0, 0.5, 0.5, 0}},
           1e-6F);

    // Every score is -120, whose exponential is no f32.
    const Tensor kept = full(1, {64, 64}, DType::u8);
    Known far{Floats(64, 10), Floats(64, -12), {}, Floats(64),
              {.mask = kept}, Floats(64),      {}, Floats(64, 1.0F / 64)};
    far.dout[0] = 1;
    for (int key = 0; key < 64; ++key) {
      far.v.push_back(key % 2 == 0 ? 0 : 2);
      far.dk.push_back(key % 2 == 0 ? -10.0F / 64 : 10.0F / 64);
    }
    expect(far, 1e-5F);

    // A row that is wholly masked by the least number is a mean.
    const Tensor least = full(-FLT_MAX, {1, 4}, detail::accumulator_of(dtype));
    expect({{1}, Floats(4), Floats(4, 3), {1}, {.mask = least}, {0}, Floats(4), Floats(4, 0.25)},
           0);
  }

  DType dtype = DType::f32;
  std::int64_t head_size = 1;
};

TEST_P(AttentionBackwardCalls, KnownValues) {
  for (const DType one : real_dtypes) {
    for (const std::int64_t size : {1, 64}) {
      dtype = one;
      head_size = size;
      SCOPED_TRACE(testing::Message() << to_string(dtype) << ", heads of " << size);
      expect_known_values();
    }
  }
}

/// The reference has the kernels' formulas, and this holds those to the forward call.
TEST_P(AttentionBackwardCalls, GradientsAreFiniteDifferences) {
  AttentionBackwardArrays arrays{
      ctx(),
      {.forward = {.dtype = DType::f64,
                   .sequences = 2,
                   .group = 2,
                   .queries = 3,
                   .keys = 4,
                   .head_size = 2,
                   .options = {.causal = Causal::bottom_right, .softcap = 2},
                   .page_size = 2,
                   .mask = AttentionCase::Mask::bias,
                   .mask_broadcasts = 0b0001,
                   .has_sinks = true},
       .has_dmask = true,
       .has_dsinks = true,
       .has_dlogsumexp = true,
       .shares_pages = true}};
  arrays.run();
  AttentionArrays& forward = arrays.forward;
  const auto loss_with = [&](Array& input, const Dims& at, double value) {
    write(input.initial(), at, value);
    input.reset();
    forward.run();
    double loss = 0;
    for (const auto& [output, upstream] : {std::pair{&forward.out, &arrays.dout},
                                           {forward.logsumexp.get(), arrays.dlogsumexp.get()}}) {
      const View result = output->fetch();
      for (const Dims& index : detail::every_index(result.shape())) {
        loss +=
            (reference::read(result, index) * reference::read(upstream->initial(), index)).real();
      }
    }
    return loss;
  };
  for (const auto& [input, gradient] : {std::pair{&forward.q, arrays.dq.get()},
                                        {&forward.k, arrays.dk.get()},
                                        {&forward.v, arrays.dv.get()},
                                        {forward.mask.get(), arrays.dmask.get()},
                                        {forward.sinks.get(), arrays.dsinks.get()}}) {
    const View found = gradient->fetch();
    for (const Dims& at : detail::every_index(found.shape())) {
      constexpr double step = 1e-5;
      const double value = reference::read(input->initial(), at).real();
      const double rise = loss_with(*input, at, value + step) - loss_with(*input, at, value - step);
      loss_with(*input, at, value);
      EXPECT_NEAR(reference::read(found, at).real(), rise / (2 * step), 1e-8) << input->text();
    }
  }
}

TEST_P(AttentionBackwardCalls, WrongCallsAreRefusedByName) {
  const Tensor x = tokens({1, 2});
  const Tensor kept = full(1, {2, 2}, DType::u8);
  Tensor logsumexp = full(0, {1, 1, 2});
  Tensor dq = full(7, x.shape());
  Tensor dmask = full(7, {2, 2});
  const auto run = [&](const AttentionGradients& gradients, const AttentionOptions& options) {
    attention_backward(ctx(), x, x, x, x, x, gradients, options);
    ctx().synchronize();
  };
  EXPECT_THAT([&] { run({dq}, {}); }, refuses("logsumexp", "is needed"));
  EXPECT_THAT([&] { run({.dmask = dmask}, {.logsumexp = logsumexp}); },
              refuses("dmask", "no mask"));
  EXPECT_THAT([&] { run({.dmask = dmask}, {.mask = kept, .logsumexp = logsumexp}); },
              refuses("dmask", "boolean"));
  EXPECT_THAT([&] { run({.dq = dq, .dlogsumexp = x}, {.logsumexp = logsumexp}); },
              refuses("dlogsumexp"));
  EXPECT_THAT(values(dq), testing::Each(7));

  const Tensor page = tensor({1}, {1, 1}, DType::i32);
  const Tensor starts = indices({0, 3});
  EXPECT_THAT([&] { run({dq}, {.page_table = page, .logsumexp = logsumexp}); },
              refuses("page_table"));
  EXPECT_THAT([&] { run({dq}, {.query_starts = starts, .logsumexp = logsumexp}); },
              refuses("query_starts"));
  EXPECT_THAT([&] { run({dq}, {.key_starts = starts, .logsumexp = logsumexp}); },
              refuses("key_starts"));
  if (GetParam() == Device::cpu()) {
    EXPECT_THAT(values(dq), testing::Each(7));
  }
}

GEMMET_ON_CPU_AND_CUDA(AttentionBackwardCalls);

}  // namespace
}  // namespace gemmet::test
