// A convolution's gradients under the tuner, and in records.

#include <gemmet/backward/conv.hpp>

#include "bench/measure.hpp"
#include "families/conv.hpp"
#include "families/recorded_call.hpp"
#include "plan/problem_text.hpp"
#include "support/candidates.hpp"
#include "support/device_test.hpp"
#include "support/scratch_folder.hpp"

namespace gemmet::test {
namespace {

class ConvGradientTuning : public DeviceTest {
 protected:
  std::vector<std::string> recorded_calls() {
    std::vector<std::string> texts;
    const auto record = [&](const std::function<void()>& call) {
      texts.push_back(exact_text(*watched(ctx(), call).problem));
    };
    const auto nhwc = [&](const Dims& shape, DType dtype = DType::bf16) {
      return ctx().empty(Layout::channels_last(dtype, shape));
    };
    const Tensor x = nhwc({2, 16, 10, 9});
    const Tensor w = nhwc({24, 16, 3, 2});
    Tensor dx = nhwc(x.shape());
    Tensor dw = nhwc(w.shape());
    Tensor wide = nhwc(w.shape(), DType::f32);
    const ConvOptions strided{.stride = 2, .padding = 1, .deterministic = false};
    const Tensor dout = nhwc(conv_shape(x.shape(), w.shape(), strided));
    record([&] { conv_backward(ctx(), x, w, dout, {.dx = dx}, strided); });
    record([&] { conv_backward(ctx(), x, w, dout, {.dw = dw}, strided); });
    record([&] {
      conv_backward(ctx(), x, w, dout, {.dw = wide, .accumulate = true},
                    {.stride = 2, .padding = 1, .mode = ConvMode::convolution, .alpha = 2});
    });

    const Tensor signal = full(1, {2, 6, 5});
    const Tensor taps = full(1, {6, 2, 1});
    const Tensor bias = full(1, {4});
    const ConvTransposeOptions padded{.bias = bias,
                                      .activation = Activation::relu(),
                                      .output_padding = 2,
                                      .dilation = 3,
                                      .groups = 2};
    Tensor out = full(0, conv_transpose_shape(signal.shape(), taps.shape(), padded));
    record([&] { conv_transpose(ctx(), signal, taps, out, padded); });
    const Tensor grouped = full(1, {2, 4, 5});
    Tensor dtaps = full(0, taps.shape());
    record([&] { conv_backward(ctx(), grouped, taps, signal, {.dw = dtaps}, {.groups = 2}); });
    return texts;
  }
};

TEST_P(ConvGradientTuning, ARecordGivesTheSameProblem) {
  for (const std::string& text : recorded_calls()) {
    const auto workload = tools::recorded_workload(text);
    const detail::Call again = reduce_without_data(ctx(), *workload);
    again.problem->workspace_limit = workload->workspace_limit();
    EXPECT_EQ(exact_text(*again.problem), text);
    // A choice that names an engine holds for one version of cuDNN.
    const detail::Backend& backend = detail::ContextState::of(ctx()).backend();
    EXPECT_EQ(backend.libraries_for(*again.problem), backend.libraries_for(detail::ConvProblem{}));
    EXPECT_THROW(tools::recorded_workload(replaced(text, " groups=", " groups=7"))->check_call(),
                 InvalidArgument);
  }
}

TEST_P(ConvGradientTuning, EveryPlanThatIsTriedPassesItsCheck) {
  tools::Bench bench{
      GetParam(), {.enabled = true, .store = "", .budget = std::chrono::milliseconds{100}}, true};
  for (const std::string& text : recorded_calls()) {
    SCOPED_TRACE(text);
    const tools::Measurement measurement = bench.measure(*tools::recorded_workload(text));
    EXPECT_TRUE(measurement.verdict.ok) << measurement.failure;
    const auto& tried = measurement.explanation.candidates;
    EXPECT_TRUE(
        std::ranges::any_of(tried, [](const auto& one) { return one.seconds.has_value(); }));
    for (const auto& one : tried) EXPECT_FALSE(one.is_faulty) << one.name << ": " << one.refusal;
  }
}

GEMMET_ON_CPU_AND_CUDA(ConvGradientTuning);

}  // namespace
}  // namespace gemmet::test
