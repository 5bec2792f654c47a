// What only the AMD back end has: operations that it lacks, and ways to be absent.

#include <gemmet/vendor/context_handles.hpp>
#include <nlohmann/json.hpp>

#include "rocm/support.hpp"
#include "support/candidates.hpp"
#include "support/draw.hpp"
#include "support/process.hpp"
#include "support/scratch_folder.hpp"

namespace gemmet::test {
namespace {

using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;
using Rocm = RocmTest;

TEST_F(Rocm, WhatRocblasLacksIsRefusedByName) {
  const Tensor x = full(1, {1, 2, 2, 2});
  const Tensor w = full(1, {2, 2, 1, 1});
  const Tensor pair = full(1, {2});
  const Tensor halves = full(1, {1, 2, 2, 2}, DType::f16);
  Tensor out = full(7, {1, 2, 2, 2});
  for (const auto& [name, call] : std::vector<std::pair<std::string, std::function<void()>>>{
           {"conv", [&] { conv(ctx(), x, w, out); }},
           {"max_pool", [&] { max_pool(ctx(), x, 1, out); }},
           {"avg_pool", [&] { avg_pool(ctx(), x, 1, out); }},
           {"activate", [&] { activate(ctx(), x, Activation::tanh(), out); }},
           {"softmax", [&] { softmax(ctx(), x, out); }},
           {"layer_norm", [&] { layer_norm(ctx(), x, out); }},
           {"batch_norm", [&] { batch_norm(ctx(), x, pair, pair, out); }},
           {"a copy that changes the dtype", [&] { copy(ctx(), halves, out); }},
           {"the activation gelu",
            [&] { matmul(ctx(), x, x, out, {.activation = Activation::gelu()}); }}}) {
    EXPECT_THAT(call, ThrowsMessage<Unsupported>(HasSubstr("rocBLAS has no kernel for " + name)));
  }
  EXPECT_THAT(values(out), Each(7));
}

TEST_F(Rocm, ACopyThatWouldTakeACallAnElementIsRefused) {
  const Tensor x = full(1, {100000}, DType::f16);
  Tensor out = full(7, {100000}, DType::f16);
  EXPECT_THAT([&] { copy(ctx(), x.slice(0, 99999, -1, -1), out); },
              ThrowsMessage<Unsupported>(HasSubstr("100000 calls")));
}

TEST_F(Rocm, FillsEveryDtypeAndLayout) {
  Draw draw{61};
  for (unsigned done = 0; done < draw_count() / 4 && !HasFailure(); ++done) {
    const DType dtype = draw.among({DType::u8, DType::f16, DType::i32, DType::i64, DType::c128});
    const Dims shape = draw.shape(static_cast<int>(draw.between(0, 4)));
    Array out{ctx(), dtype, shape, draw.placement(shape.size(), {}, false), 1};
    const std::complex<double> value{101, dtype == DType::c128 ? 3.0 : 0.0};
    verify_every_way(ctx(), {},
                     {expecting(out, [&](const Dims&) { return reference::Expected{value}; })},
                     [&] { fill(ctx(), value, out.on_device()); });
  }
}

TEST_F(Rocm, CommonProductsCopyNothing) {
  const Layout halves{DType::f16, {3, 8, 8}};
  const Layout matrix{DType::f32, {3, 8, 8}};
  EXPECT_EQ((MatmulPlan{ctx(), halves, halves, halves, {.residual = halves}}.name()), "rocblas");
  const MatmulPlan both{
      ctx(), halves, halves, matrix, {.bias = Layout{DType::f32, {8}}, .residual = matrix}};
  EXPECT_EQ(both.name(), "unfuse(rocblas)");
  EXPECT_EQ(both.workspace_size(), 0);
}

TEST_F(Rocm, WarmCallsAreCapturedAndThoseThatWaitAreRefused) {
  const Tensor a = full(1, {8, 8});
  const Tensor halves = full(1, {8, 8}, DType::f16);
  const Tensor two = full(2, {1});
  Tensor out = full(0, {8, 8});
  Tensor narrow = full(0, {8, 8}, DType::f16);
  Tensor result = full(0, {1});
  const auto enqueuing = [&] {
    matmul(ctx(), a, a, out, {.alpha = two, .beta = two, .bias = a.slice(0, 0, 1)});
    blas::asum(ctx(), a.reshape({64}), result);
    blas::axpy(ctx(), two, a.reshape({64}), out.reshape({64}));
  };
  const auto norm = [&] { blas::nrm2(ctx(), a.reshape({64}), result); };
  const auto scaled = [&] { matmul(ctx(), halves, halves, narrow, {.alpha = two}); };
  enqueuing();
  norm();
  scaled();
  EXPECT_TRUE(captures(ctx().stream(), [&] {
    enqueuing();
    EXPECT_THROW(norm(), Unsupported);
    EXPECT_THROW(scaled(), Unsupported);
    EXPECT_THROW(matmul(ctx(), a.t(), a.t(), out.t(), {.beta = 3}), Unsupported);
  }));
}

TEST_F(Rocm, ARefusalUnderCaptureLeavesOutAlone) {
  const Tensor a = full(1, {8, 8});
  const Tensor wide_alpha = full(2, {1}, DType::f64);
  Tensor out = full(0, {8, 8});
  const auto scaled = [&] { matmul(ctx(), a, a, out, {.alpha = wide_alpha}); };
  scaled();
  EXPECT_TRUE(captures(ctx().stream(), [&] { EXPECT_THROW(scaled(), Unsupported); }));
  EXPECT_THAT(values(out), Each(16));
}

TEST_F(Rocm, TheTunerTriesSolutionsAndAStoredOneMustStillBeListed) {
  const ScratchFolder folder;
  const Layout matrix{DType::f32, {40, 40}};
  const auto explained = [&](bool tunes) {
    Context own{Device::rocm(), {.tuning = {.enabled = tunes, .store = folder / "store"}}};
    return MatmulPlan{own, matrix, matrix, matrix}.explain();
  };
  const Explanation tuned = explained(true);
  const auto solution = std::ranges::find_if(tuned.candidates, [](const auto& candidate) {
    return candidate.name.starts_with("rocblas:") && candidate.seconds;
  });
  ASSERT_NE(solution, tuned.candidates.end()) << to_string(tuned);
  const std::string text = contents_of(folder / "store");
  const std::string up_to_choice = text.substr(0, text.find('\t', text.find("workspace=")) + 1);
  write_file(folder / "store", up_to_choice + solution->name + "\t1\t2\n");
  EXPECT_EQ(explained(false).plan, solution->name);
  write_file(folder / "store", up_to_choice + "rocblas:2147483647\t1\t2\n");
  EXPECT_EQ(explained(false).source, PlanSource::rule);
}

TEST_F(Rocm, LendsItsStreamAndAHandle) {
  Tensor x = tensor({1, 2}, {2});
  EXPECT_EQ(vendor::hip_stream(ctx()).native(), ctx().stream());
  rocblas::scal(vendor::rocblas_handle(ctx()), 2, 3, vendor::Span<float>{x.view()});
  EXPECT_THAT(values(x), ElementsAre(3, 6));
  Context host{Device::cpu()};
  EXPECT_THAT([&] { vendor::rocblas_handle(host); }, refuses("ctx", "AMD"));
}

TEST_F(Rocm, RowsMoreThanTwoTo31ApartWorkInEveryRelease) {
  constexpr std::int64_t apart = (std::int64_t{1} << 31U) + 8;
  Tensor storage = ctx().empty(DType::f16, {apart + 16});
  const auto rows = [&](std::int64_t offset) {
    return View{ctx().device(), storage.data(), storage.layout().span_bytes(),
                Layout{DType::f16, {2, 2}, {apart, 1}}, offset};
  };
  const Tensor small = tensor({1, 2, 3, 4}, {2, 2}, DType::f16);
  ctx().copy(small, rows(0));
  matmul(ctx(), rows(0), rows(0), rows(4));
  EXPECT_THAT(values(rows(4)), ElementsAre(7, 10, 15, 22));
}

/// The command, on the stand-ins of ROCm 6.
class AmdCommand : public testing::Test {
 protected:
  static Outcome run(std::vector<std::string> words, const std::vector<std::string>& arguments) {
    words.insert(words.begin(),
                 {"CUDA_VISIBLE_DEVICES=", "GEMMET_HIP_LIBRARY=" + built("rocm/6/libamdhip64.so.6"),
                  "GEMMET_ROCBLAS_LIBRARY=" + built("rocm/6/librocblas.so.4")});
    words.push_back(built("bin/gemmet"));
    words.insert(words.end(), arguments.begin(), arguments.end());
    return run_program(words, "m,n,k,epilogue\n33,17,9,\n16,16,16,bias\n");
  }

  static nlohmann::json json_of(const Outcome& outcome) {
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return nlohmann::json::parse(outcome.out);
  }
};

TEST_F(AmdCommand, AnAbsenceIsAnErrorAndTheCpuServes) {
  const ScratchFolder folder;
  for (const auto& [setting, saying] : std::vector<std::pair<std::string, std::string>>{
           {"GEMMET_HIP_LIBRARY=/nowhere/hip.so", "/nowhere/hip.so"},
           {"GEMMET_ROCBLAS_LIBRARY=/nowhere/blas.so", "/nowhere/blas.so"},
           {"GEMMET_ROCBLAS_LIBRARY=libm.so.6", "lacks the symbol"},
           {"GEMMET_ROCBLAS_LIBRARY=" + built("rocm/7/librocblas.so.5"), "another HIP runtime"},
           {"GEMMET_TEST_AMD_DEVICES=", "no AMD GPU"},
           {"GEMMET_TEST_AMD_DEVICES=gfx1036", "no kernel files for gfx1036"},
           {"GEMMET_TEST_AMD_DEVICES=gfx900", "no kernel files for gfx900"},
           {"ROCBLAS_TENSILE_LIBPATH=/nowhere", "gfx90a (Stand-in GPU) in /nowhere"}}) {
    const Outcome refused = run({setting}, {"bench", "-", "--device", "rocm"});
    EXPECT_EQ(refused.status, 1) << setting;
    EXPECT_THAT(refused.err, HasSubstr(saying));
    EXPECT_THAT(run({setting}, {"info"}).out, HasSubstr(saying));
    EXPECT_EQ(
        json_of(run({setting}, {"tune", "-", "--store", folder / "store", "--json"})).at("device"),
        "cpu");
  }
}

TEST_F(AmdCommand, ACardWithNoKernelFilesIsPassedOverForTheNext) {
  const nlohmann::json bench =
      json_of(run({"GEMMET_TEST_AMD_DEVICES=gfx1036,gfx90a"}, {"bench", "-", "--json"}));
  EXPECT_EQ(bench.at("device"), "rocm:1");
  ASSERT_EQ(bench.at("rows").size(), 2);
  for (const auto& row : bench.at("rows")) {
    EXPECT_EQ(row.at("ok"), true);
    EXPECT_TRUE(row.at("baseline_us").is_number()) << row;
  }
}

TEST_F(AmdCommand, InitializeThrowsWhereRocblasWouldAbort) {
  for (const char* devices : {"GEMMET_TEST_AMD_DEVICES=", "GEMMET_TEST_AMD_DEVICES=gfx1036"}) {
    const Outcome outcome = run_program(
        {devices, "LD_LIBRARY_PATH=" + built("rocm/7"), built("bin/example_amd_vendor_layer")});
    EXPECT_EQ(outcome.status, 77);
    EXPECT_THAT(outcome.err,
                testing::AnyOf(HasSubstr("no AMD GPU"),
                               AllOf(HasSubstr("kernel files"), HasSubstr("gfx1036"))));
  }
}

}  // namespace
}  // namespace gemmet::test
