// The table of vendors' faults, on versions and cards that no test machine has.

#include "backends/common/errata.hpp"

#include <gmock/gmock.h>

#include <set>

#include "families/conv.hpp"
#include "families/conv_transpose.hpp"
#include "families/filter_gradient.hpp"
#include "families/matmul.hpp"
#include "support/fake_backend.hpp"
#include "support/scratch_folder.hpp"

namespace gemmet::detail {
namespace {

using test::dense_operand;
using vendor::Version;

MatmulProblem gemm(std::int64_t m, std::int64_t n, std::int64_t k, DType dtype = DType::f16) {
  MatmulProblem problem;
  problem.a = dense_operand(dtype, {m, k});
  problem.b = dense_operand(dtype, {k, n});
  problem.out = dense_operand(dtype, {m, n});
  return problem;
}

VendorKernel algorithm(std::int64_t number, Version version = {13, 1, 0}, int architecture = 90) {
  return {VendorLibrary::cublaslt, version, architecture, number};
}

std::string_view fault(const VendorKernel& kernel, const Problem& problem,
                       Remedy remedy = Remedy::pass_over) {
  const Erratum* const found = find_erratum(kernel, problem, remedy);
  return found != nullptr ? found->id : "";
}

TEST(Errata, EachHasASourceAndARowInTheManual) {
  const std::string manual = test::contents_of(GEMMET_DOCS_DIR "/vendor-faults.md");
  std::set<std::string_view> ids;
  for (const Erratum& erratum : errata()) {
    EXPECT_TRUE(ids.insert(erratum.id).second) << erratum.id;
    EXPECT_FALSE(erratum.source.empty()) << erratum.id;
    EXPECT_THAT(manual, testing::HasSubstr("`" + std::string{erratum.id} + "`"));
  }
}

TEST(Errata, ASplitIsFaultyOnlyWhereItsRemainderIsDropped) {
  const auto fault_with = [](std::int64_t k, std::int64_t splits, Version version, int card) {
    VendorKernel kernel = algorithm(66, version, card);
    kernel.splits = splits;
    kernel.stage_k = 64;
    return fault(kernel, gemm(256, 256, k), Remedy::other_split_count);
  };
  EXPECT_EQ(fault_with(4097, 4, {13, 1, 0}, 90), "cublaslt-split-k");
  EXPECT_EQ(fault_with(4099, 4, {12, 6, 3}, 110), "cublaslt-split-k");
  EXPECT_EQ(fault_with(4096, 4, {13, 1, 0}, 90), "");
  EXPECT_EQ(fault_with(4101, 4, {13, 1, 0}, 90), "");
  EXPECT_EQ(fault_with(4097, 3, {13, 1, 0}, 90), "");
  EXPECT_EQ(fault_with(4097, 4, {12, 6, 1}, 90), "");
  EXPECT_EQ(fault_with(4097, 4, {13, 8, 0}, 90), "");
  EXPECT_EQ(fault_with(4097, 4, {13, 1, 0}, 120), "");
}

TEST(Errata, ABackportMendsOnlyItsOwnBranch) {
  MatmulProblem spread = gemm(24, 256, 256);
  spread.a.strides[0] = (1 << 30) + 64;
  for (const Version version : {Version{12, 8, 4}, {13, 0, 2}, {13, 1, 0}, {13, 2, 1}}) {
    EXPECT_EQ(fault(algorithm(66, version), spread), "cublaslt-leading-dimension");
    EXPECT_EQ(fault(algorithm(66, version, 100), gemm(8, 8, 8)), "cublaslt-tensor-memory");
  }
  for (const Version version : {Version{12, 8, 5}, {12, 9, 3}, {13, 1, 1}, {13, 3, 0}}) {
    EXPECT_EQ(fault(algorithm(66, version), spread), "");
    EXPECT_EQ(fault(algorithm(66, version, 100), gemm(8, 8, 8)), "");
  }
  EXPECT_EQ(fault(algorithm(21), spread), "");
}

TEST(Errata, OtherReleasesAndCardsHaveTheirOwn) {
  VendorKernel with_bias = algorithm(13, {12, 8, 3});
  with_bias.adds_bias = true;
  EXPECT_EQ(fault(with_bias, gemm(1, 64, 64)), "cublaslt-vector-bias");
  EXPECT_EQ(fault(with_bias, gemm(2, 64, 64)), "");
  EXPECT_EQ(fault(algorithm(13, {12, 4, 5}), gemm(1, 1 << 16, 1 << 16)), "cublaslt-vector-offsets");
  EXPECT_EQ(fault(algorithm(21, {13, 0, 0}), gemm(64, 64, 64, DType::i8)), "cublaslt-int8");
  EXPECT_EQ(fault(algorithm(21, {13, 0, 2}), gemm(64, 64, 64, DType::i8)), "");

  VendorKernel under_mps = algorithm(66);
  under_mps.outgrows_mps_share = true;
  EXPECT_EQ(fault(under_mps, gemm(64, 64, 64)), "cublaslt-mps");
  VendorKernel with_beta = algorithm(13, {13, 6, 0}, 120);
  with_beta.adds_c = true;
  EXPECT_EQ(fault(with_beta, gemm(4'000'000, 1, 8)), "cublaslt-long-vector");

  MatmulProblem batch = gemm(64, 64, 64);
  for (Operand* matrices : {&batch.a, &batch.b, &batch.out}) {
    *matrices = dense_operand(DType::f16, {4, 64, 64});
  }
  EXPECT_EQ(fault(algorithm(21, {13, 1, 0}, 120), batch), "");
  batch.b.strides[0] = 0;
  EXPECT_EQ(fault(algorithm(21, {13, 1, 0}, 120), batch), "cublaslt-shared-batch");
  EXPECT_EQ(fault(algorithm(21, {13, 1, 0}, 90), batch), "");
}

TEST(Errata, CudnnsEnginesAreBarredByVersionCardAndGroups) {
  ConvProblem conv;
  conv.x = conv.out = dense_operand(DType::f16, {1, 128, 8, 8});
  conv.w = dense_operand(DType::f16, {128, 128, 1, 1});
  const auto engine = [](std::int64_t number, Version version, int card) {
    return VendorKernel{.library = VendorLibrary::cudnn,
                        .version = version,
                        .architecture = card,
                        .number = number,
                        .uses_tensor_cores = true};
  };
  EXPECT_EQ(fault(engine(23, {9, 14, 0}, 90), conv), "cudnn-engine-23");
  EXPECT_EQ(fault(engine(23, {9, 15, 0}, 90), conv), "");
  EXPECT_EQ(fault(engine(5, {9, 23, 1}, 86), conv), "cudnn-engine-5");
  EXPECT_EQ(fault(engine(5, {9, 23, 1}, 90), conv), "");
  EXPECT_EQ(fault(engine(58, {9, 24, 0}, 120), conv), "cudnn-engine-58");
  EXPECT_EQ(fault(engine(62, {9, 19, 0}, 90), conv), "");
  ConvProblem unaligned = conv;
  unaligned.x = unaligned.out = dense_operand(DType::f32, {1, 46, 1, 1});
  unaligned.w = dense_operand(DType::f32, {46, 46, 1, 1});
  EXPECT_EQ(fault(engine(26, {9, 14, 0}, 90), unaligned), "");
  unaligned.bias = dense_operand(DType::f32, {1, 46, 1, 1});
  EXPECT_EQ(fault(engine(26, {9, 14, 0}, 90), unaligned), "cudnn-tf32-bias");
  conv.groups = 32;
  conv.w = dense_operand(DType::f16, {128, 4, 1, 1});
  EXPECT_EQ(fault(engine(62, {9, 19, 0}, 90), conv), "cudnn-groups");
}

TEST(Errata, EachOfCudnnsGradientsHasEnginesOfItsOwn) {
  const auto engine = [](std::int64_t number) {
    return VendorKernel{VendorLibrary::cudnn, {9, 19, 0}, 90, number, {}, true};
  };
  ConvTransposeProblem data;
  FilterGradientProblem filter;
  data.x = data.w = data.out = filter.x = filter.dout = filter.dw =
      dense_operand(DType::bf16, {64, 64, 1, 1});
  EXPECT_EQ(fault(engine(2), data), "cudnn-dgrad-16-bits");
  EXPECT_EQ(fault(engine(2), filter), "");
  EXPECT_EQ(fault(engine(47), filter), "cudnn-wgrad-16-bits");
  EXPECT_EQ(fault(engine(17), filter), "cudnn-wgrad-inexact");
  EXPECT_EQ(fault(engine(57), data), "");
  data.window.at(3).stride = 2;
  EXPECT_EQ(fault(engine(57), data), "cudnn-dgrad-stride");
  data.w.shape[2] = 3;
  EXPECT_EQ(fault(engine(-1), data), "cudnn-dgrad-phases");
  filter.window.at(2).after = 1;
  EXPECT_EQ(fault(engine(65), filter), "cudnn-wgrad-padding");
  data.groups = filter.groups = 2;
  EXPECT_EQ(fault(engine(67), data), "cudnn-dgrad-groups");
  EXPECT_EQ(fault(engine(65), filter), "cudnn-wgrad-groups");
}

TEST(Errata, AConditionHoldsOnlyForItsOwnFamily) {
  const VendorKernel engine{VendorLibrary::cudnn, {9, 14, 0}, 90, 23};
  EXPECT_EQ(fault(engine, gemm(8, 8, 8)), "");
}

}  // namespace
}  // namespace gemmet::detail
