// What the table of vendors' faults does to plans on a real card.

#include <fmt/core.h>

#include <fstream>
#include <gemmet/vendor/cublaslt.hpp>

#include "backends/cuda/backend.hpp"
#include "backends/cuda/gemm/cublaslt_algorithms.hpp"
#include "ops/matmul.hpp"
#include "plan/problem_text.hpp"
#include "runtime/backends.hpp"
#include "support/candidates.hpp"
#include "support/device_test.hpp"
#include "support/scratch_folder.hpp"
#include "vendor/cublaslt_api.hpp"

namespace gemmet::test {
namespace {

using testing::Each;
using testing::HasSubstr;
using testing::Not;
using CudaErrata = CudaTest;

TEST_F(CudaErrata, AStoredChoiceThatTheTableBarsIsPassedOver) {
  constexpr std::int64_t rows = 65537;
  Tensor tall = full(0, {rows, 256}, DType::f16);
  fill(ctx(), 1, tall.slice(0, rows - 40, rows));
  Tensor out = full(0, {256, 256}, DType::f16);
  ctx().synchronize();
  detail::ContextState& state = detail::ContextState::of(ctx());
  ConstView x = tall;
  detail::MatmulProblem problem;
  std::string choice;
  // Where the heuristic uses split-K, and how, depends on the card.
  for (std::int64_t k = 4097; k <= rows && choice.empty(); k += 1024) {
    x = tall.slice(0, rows - k, rows);
    problem = *check_matmul(state, x.t(), x, out, {}).problem->as<detail::MatmulProblem>();
    problem.workspace_limit = ctx().workspace_limit();
    const detail::cuda::Descriptors descriptors{problem, detail::cuda::lower(problem).value()};
    const detail::Planner planner{state.backend()};
    for (const auto& one : detail::cuda::AlgorithmSource{problem, descriptors, planner}.all()) {
      if (one.fault != nullptr) choice = "cublaslt:" + name_of(one.algorithm);
    }
  }
  if (choice.empty()) GTEST_SKIP() << "this cuBLAS offers no faulty algorithm here";

  const ScratchFolder folder;
  const std::string store = folder / "store";
  std::ofstream{store} << fmt::format(
      "gemmet tuning store, format 1\n{}\t{}\t{}\t{}\t1.00\t2.00\n", state.backend().model(),
      state.backend().libraries_for(problem), exact_text(problem), choice);
  Context own{Device::cuda(), {.tuning = {.store = store}}};
  const Explanation chosen = explain(own, [&] { matmul(own, x.t(), x, out); }).at(0);
  own.synchronize();
  EXPECT_EQ(chosen.source, PlanSource::rule);
  EXPECT_EQ(chosen.plan, "cublaslt") << "the fast kernel stays, with another split count";
  EXPECT_THAT(values(out), Each(40));
  EXPECT_THAT(
      detail::Planner(state.backend(), detail::parse_choice(choice).value()).plan(problem).refusal,
      HasSubstr("cublaslt-split-k"));
}

TEST_F(CudaErrata, RemediesKeepTheVendorsKernel) {
  const Layout square{DType::f16, {1024, 1024}};
  EXPECT_EQ((MatmulPlan{ctx(), square, square, square, {.beta = ScalarUse::host}}.name()),
            "cublaslt");
  EXPECT_EQ(
      (MatmulPlan{ctx(), square, square, square, {.activation = Activation::gelu_tanh()}}.name()),
      "cublaslt");
}

TEST_F(CudaErrata, ClustersStayWithinWhatASliceOfTheCardCanLaunch) {
  using detail::cuda::CudaBackend;
  detail::cuda::kernels::Target target =
      static_cast<const CudaBackend&>(detail::backend_for(Device::cuda())).kernel_target();
  if (!target.has_wgmma) GTEST_SKIP() << "the card is no Hopper";
  const Tensor a = full(1, {8, 16384}, DType::f16);
  Tensor out = full(0, {8, 8}, DType::f32);
  ctx().synchronize();
  const auto variants_with = [&](int most_cluster_blocks) {
    target.most_cluster_blocks = most_cluster_blocks;
    const CudaBackend backend{0, target};
    detail::ContextState state{backend, {}};
    const detail::Call call = check_matmul(state, a, a.t(), out, {});
    const detail::Problem& problem = *call.problem;
    const detail::Planner planner{backend};
    std::string names;
    for (const detail::Candidate& candidate : backend.candidates(problem)) {
      if (candidate.name == "cublaslt") continue;
      if (const auto offer = planner.ask(candidate, problem)) names += offer.plan->name() + ' ';
      for (const std::string& name : planner.variants(candidate, problem)) names += name + ' ';
    }
    return names;
  };
  ASSERT_GE(target.most_cluster_blocks, 2) << "every Hopper launches pairs";
  EXPECT_THAT(variants_with(8), testing::AllOf(HasSubstr("s8 "), HasSubstr("x64 ")));
  EXPECT_THAT(variants_with(2), testing::AllOf(HasSubstr("s2 "), Not(HasSubstr("s4 ")),
                                               HasSubstr("x16 "), Not(HasSubstr("x32 "))));
}

TEST(CudaErrataOnTheHost, ADescriptorInPlaceHoldsWhatANewerLibraryKeeps) {
  namespace lt = vendor::cublaslt;
  if (!lt::is_available() || lt::version() < vendor::Version{12, 9, 0}) {
    GTEST_SKIP() << "it needs cuBLASLt 12.9";
  }
  const lt::MatmulDescriptor::Settings settings{.epilogue = lt::Epilogue::bias,
                                                .vector_scales = true};
  lt::MatmulDescriptor::Storage storage;
  const lt::MatmulDescriptor descriptor{settings, storage};
  EXPECT_EQ((lt::MatmulDescriptor{vendor::borrow, descriptor.native()}.settings()), settings);
}

}  // namespace
}  // namespace gemmet::test
