// Format 1, pinned by a store and a record that an earlier release wrote. Never regenerate those
// files.

#include <deque>
#include <set>

#include "backends/common/errata.hpp"
#include "bench/operand_pool.hpp"
#include "core/text.hpp"
#include "families/conv.hpp"
#include "families/matmul.hpp"
#include "families/recorded.hpp"
#include "lists/list_reader.hpp"
#include "ops/call.hpp"
#include "plan/planner.hpp"
#include "plan/problem_text.hpp"
#include "support/device_test.hpp"
#include "support/scratch_folder.hpp"

namespace gemmet::test {
namespace {

using testing::IsEmpty;

constexpr const char* store_path = GEMMET_DATA_DIR "/store-h100.txt";

struct Entry {
  detail::StoreKey key;
  std::string choice;
};

/// Read without the Store's parser.
std::vector<Entry> stored_entries() {
  std::vector<Entry> entries;
  const std::string text = contents_of(store_path);
  for (std::string_view rest = text; !rest.empty();) {
    std::string_view line = detail::take_until(rest, '\n');
    const auto field = [&] { return std::string{detail::take_until(line, '\t')}; };
    if (line.starts_with("NVIDIA")) entries.push_back({{field(), field(), field()}, field()});
  }
  EXPECT_EQ(entries.size(), 15);
  return entries;
}

std::vector<std::string> recorded_keys() {
  const std::string start =
      std::string{detail::record_marker} + std::to_string(detail::record_format) + ' ';
  std::vector<std::string> keys;
  const std::string text = contents_of(GEMMET_DATA_DIR "/record.txt");
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view line = detail::take_until(rest, '\n');
    EXPECT_TRUE(line.starts_with(start)) << line;
    keys.emplace_back(line.substr(start.size()));
  }
  EXPECT_EQ(keys.size(), 9);
  return keys;
}

Layout layout_of(const detail::Operand& operand) {
  return {operand.dtype, operand.shape, operand.strides, operand.alignment};
}

/// Plans a stored problem through the public API. None has a residual, beta or another precision.
Explanation plan_again(Context& ctx, const detail::Problem& problem) {
  if (const auto* gemm = problem.as<detail::MatmulProblem>()) {
    MatmulPlanOptions options{.activation = gemm->epilogue.activation};
    if (gemm->bias) options.bias = layout_of(gemm->bias);
    return MatmulPlan{ctx, layout_of(gemm->a), layout_of(gemm->b), layout_of(gemm->out), options}
        .explain();
  }
  const detail::ConvProblem& conv = *problem.as<detail::ConvProblem>();
  const detail::WindowLists window = lists_of(conv);
  ConvPlanOptions options{.activation = conv.epilogue.activation,
                          .stride = window.stride,
                          .padding = window.before,
                          .groups = conv.groups};
  if (conv.bias) options.bias = Layout{conv.bias.dtype, {conv.out.size(1)}};
  return ConvPlan{ctx, layout_of(conv.x), layout_of(conv.w), layout_of(conv.out), options}
      .explain();
}

TEST(FormatOne, TheStoreOpensWhole) {
  detail::Warnings warnings;
  detail::Store store{store_path, true};
  store.refresh(warnings, true);
  EXPECT_THAT(warnings, IsEmpty());
  for (const auto& [key, choice] : stored_entries()) {
    EXPECT_EQ(store.find(key).value_or(detail::StoredChoice{}).choice, choice) << key.problem;
    EXPECT_EQ(exact_text(*detail::parse_problem(key.problem)), key.problem);
    EXPECT_EQ(to_text(detail::parse_choice(choice).value()), choice);
  }
}

TEST(FormatOne, RecordedLinesPrintBackTheSame) {
  for (const std::string& key : recorded_keys()) {
    EXPECT_EQ(exact_text(*detail::parse_problem(key)), key);
  }
}

TEST(FormatOne, TheRecordedCallsStillHaveTheirKeys) {
  Context ctx{Device::cpu()};
  std::deque<Tensor> tensors;
  const auto zeros = [&](DType dtype, const Dims& shape) {
    Tensor& tensor = tensors.emplace_back(ctx.empty(dtype, shape));
    fill(ctx, 0, tensor);
    return View{tensor};
  };
  const auto nhwc = [&](const Dims& shape) {
    return zeros(DType::f16, shape).permute({0, 3, 1, 2});
  };
  const auto calls = [&] {
    using enum DType;
    conv(ctx, nhwc({2, 12, 12, 8}), zeros(f16, {16, 4, 3, 3}), nhwc({2, 6, 7, 16}),
         {.bias = zeros(f16, {16}),
          .activation = Activation::relu(),
          .stride = 2,
          .padding = Padding::before_after({0, 1}, {1, 2}),
          .groups = 2});
    conv(ctx, zeros(f32, {1, 3, 30}), zeros(f32, {4, 3, 5}), zeros(f32, {1, 4, 22}),
         {.dilation = 2});
    conv(ctx, zeros(f64, {1, 2, 6, 6, 6}), zeros(f64, {2, 2, 2, 2, 2}), zeros(f64, {1, 2, 5, 5, 5}),
         {.mode = ConvMode::convolution});
    matmul(ctx, zeros(bf16, {6, 16, 24}), zeros(bf16, {24, 8}), zeros(f32, {6, 16, 8}),
           {.alpha = 2, .beta = 1});
    matmul(ctx, zeros(c64, {9, 7}).conj(), zeros(c64, {7, 5}), zeros(c64, {9, 5}));
    matmul(ctx, zeros(f32, {33, 48}), zeros(f32, {40, 48}).t(), zeros(f32, {33, 40}),
           {.bias = zeros(f32, {40}), .activation = Activation::gelu()});
    matmul(ctx, zeros(f32, {64, 130}).slice(1, 0, 64), zeros(f32, {64, 64}), zeros(f32, {64, 64}),
           {.residual = zeros(f32, {64, 64}),
            .activation = Activation::elu(0.5),
            .precision = Precision::f32_split});
    matmul(ctx, zeros(f8_e4m3, {16, 32}), zeros(f8_e5m2, {24, 32}).t(), zeros(f32, {16, 24}),
           {.a_scale = zeros(f32, {16, 1}), .b_scale = zeros(f32, {1, 24})});
    matmul(ctx, zeros(i8, {16, 32}), zeros(i8, {24, 32}).t(), zeros(i32, {16, 24}));
  };
  std::vector<std::string> keys;
  for (const Explanation& explanation : explain(ctx, calls)) {
    if (!explanation.problem.starts_with("fill")) keys.push_back(explanation.problem);
  }
  EXPECT_EQ(keys, recorded_keys());
}

TEST(FormatOne, TheStoredCallsStillHaveTheirKeys) {
  Context ctx{Device::cpu()};
  for (const Entry& entry : stored_entries()) {
    EXPECT_EQ(plan_again(ctx, *detail::parse_problem(entry.key.problem)).problem,
              entry.key.problem);
  }
}

TEST(FormatOne, TheListThatWasTunedStillHasTheStoresKeys) {
  Context ctx{Device::cpu()};
  const tools::WorkloadList list = tools::read_list_file(GEMMET_DATA_DIR "/problems.csv", {});
  const std::vector<Entry> entries = stored_entries();
  ASSERT_EQ(list.entries().size(), entries.size());
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const auto& workload = dynamic_cast<const tools::TunableWorkload&>(*list.entries()[i].workload);
    const detail::Call call = reduce_without_data(ctx, workload);
    call.problem->workspace_limit = ctx.workspace_limit();
    EXPECT_EQ(exact_text(*call.problem), entries[i].key.problem);
  }
}

bool names_a_known_fault(const std::string& refusal) {
  return std::ranges::any_of(detail::errata(), [&](const detail::Erratum& erratum) {
    return refusal.find(to_text(erratum)) != std::string::npos;
  });
}

using FormatOneOnCuda = CudaTest;

TEST_F(FormatOneOnCuda, EachStoredChoiceIsStillTheOneUsed) {
  const auto on_warning = [](std::string_view warning) { ADD_FAILURE() << warning; };
  Context own{
      Device::cuda(),
      {.tuning = {
           .enabled = false, .store = store_path, .read_only = true, .on_warning = on_warning}}};
  const detail::Backend& backend = detail::ContextState::of(own).backend();
  const detail::DeviceScope scope{backend};
  std::set<std::string> others;
  for (const auto& [key, text] : stored_entries()) {
    SCOPED_TRACE(key.problem + " -> " + text);
    const std::unique_ptr<detail::Problem> problem = detail::parse_problem(key.problem);
    if (backend.model() != key.device || backend.libraries_for(*problem) != key.libraries) {
      others.insert(backend.model() + " with " + backend.libraries_for(*problem));
      continue;
    }
    const Explanation used = plan_again(own, *problem);
    EXPECT_EQ(used.problem, key.problem);
    const detail::Choice choice = detail::parse_choice(text).value();
    const detail::Offer stored = detail::Planner{backend, choice}.plan(*problem);
    if (!stored) {
      EXPECT_TRUE(names_a_known_fault(stored.refusal)) << stored.refusal;
      EXPECT_EQ(used.source, PlanSource::rule);
      continue;
    }
    EXPECT_EQ(used.source, PlanSource::store);
    EXPECT_EQ(used.plan, stored.plan->name());
    EXPECT_THAT(used.plan, testing::HasSubstr(choice.candidate));
  }
  if (!others.empty()) {
    GTEST_SKIP() << "some entries are not for " << testing::PrintToString(others);
  }
}

}  // namespace
}  // namespace gemmet::test
