// The sm90 toolkit by itself, through a small GEMM whose every sum is exact.

#include <algorithm>
#include <gemmet/vendor/cuda.hpp>
#include <random>

#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "hopper/toolkit_kernel.hpp"
#include "support/device_test.hpp"
#include "vendor/tensor_map.hpp"

namespace gemmet::test {
namespace {

using detail::cuda::kernels::sm90::TileSchedule;

// Every dimension ends inside a tile, and the last group of tiles is short. With inputs of -2 to 2,
// no sum passes 2048, up to which f16 holds every integer.
constexpr std::int64_t batch = 2;
constexpr std::int64_t m = 300;
constexpr std::int64_t n = 136;
constexpr std::int64_t k = 496;

Floats small_integers(std::int64_t count, unsigned seed) {
  std::mt19937 engine{seed};
  Floats values(count);
  for (float& value : values) value = static_cast<float>(engine() % 5) - 2;
  return values;
}

/// Of a dense tensor of rank 3.
CUtensorMap tensor_map_of(Tensor& dense) {
  const auto size = [&](int dim) { return static_cast<std::uint64_t>(dense.shape()[dim]); };
  const auto bytes = static_cast<int>(detail::bytes_of(dense.dtype()));
  return vendor::cuda::tensor_map(
      vendor::cuda::TiledArray{bytes,
                               {size(2), size(1), size(0)},
                               {size(2) * bytes, size(1) * size(2) * bytes},
                               toolkit_tile},
      dense.data());
}

/// a is [batch, m, k], and b is [batch, n, k] if it is K-major, or else [batch, k, n].
Floats product(const Floats& a, const Floats& b, bool is_k_major) {
  Floats out(batch * m * n);
  for (std::int64_t row = 0; row < batch * m; ++row) {
    for (std::int64_t column = 0; column < n; ++column) {
      for (std::int64_t i = 0; i < k; ++i) {
        const std::int64_t at = is_k_major ? (column * k) + i : (i * n) + column;
        out[(row * n) + column] += a[(row * k) + i] * b[(row / m * n * k) + at];
      }
    }
  }
  return out;
}

/// From [batch, splits, m, n].
Floats sum_of_splits(const Floats& partials, int splits) {
  Floats out(batch * m * n);
  for (std::int64_t i = 0; i < std::ssize(partials); ++i) {
    out[(i / (splits * m * n) * m * n) + (i % (m * n))] += partials[i];
  }
  return out;
}

class Sm90Toolkit : public CudaTest {
 protected:
  void SetUp() override {
    CudaTest::SetUp();
    if (IsSkipped() || HasFailure()) return;
    if (vendor::cuda::properties(0).compute_capability.major != 9) GTEST_SKIP() << "it needs sm_90";
  }

  void expect_exact(DType dtype, bool has_a_in_registers, int cluster_m = 1, int splits = 1) {
    const bool is_k_major = dtype != DType::bf16;
    const Floats a_values = small_integers(batch * m * k, 1);
    const Floats b_values = small_integers(batch * n * k, 2);
    Tensor a = tensor(a_values, {batch, m, k}, dtype);
    Tensor b = tensor(b_values, is_k_major ? Dims{batch, n, k} : Dims{batch, k, n}, dtype);
    // An element that no block writes stays wrong.
    Tensor out = full(4096, {batch * splits, m, n}, DType::f16);
    const auto blocks = [](std::int64_t size, std::int64_t block) {
      return static_cast<int>(detail::divide_up(size, block));
    };
    const TileSchedule schedule{{.batch = batch,
                                 .tiles_m = blocks(m, toolkit_tile),
                                 .tiles_n = blocks(n, toolkit_tile),
                                 .k_blocks = blocks(k * detail::bytes_of(dtype), 128),
                                 .cluster_m = cluster_m,
                                 .splits = splits,
                                 .group_m = 2 * cluster_m}};
    const ToolkitGemm gemm{tensor_map_of(a),  tensor_map_of(b), tensor_map_of(out), schedule, dtype,
                           has_a_in_registers};
    // So few that each takes several tiles, and its pipeline wraps around many times.
    constexpr int clusters = 4;
    ASSERT_EQ(launch(gemm, clusters, static_cast<cudaStream_t>(ctx().stream())), cudaSuccess);

    const Floats actual = sum_of_splits(values(out), splits);
    const Floats expected = product(a_values, b_values, is_k_major);
    const auto [wrong, right] = std::ranges::mismatch(actual, expected);
    const auto at = wrong - actual.begin();
    EXPECT_TRUE(wrong == actual.end())
        << to_string(dtype) << " gives " << *wrong << " for " << *right << " in matrix "
        << at / (m * n) << ", row " << at / n % m << ", column " << at % n;
  }
};

constexpr std::array dtypes{DType::f16, DType::bf16, DType::f8_e4m3, DType::i8};

TEST_F(Sm90Toolkit, WgmmaTakesAFromSharedMemory) {
  for (const DType dtype : dtypes) expect_exact(dtype, false);
}

TEST_F(Sm90Toolkit, WgmmaTakesAFromRegisters) {
  for (const DType dtype : dtypes) expect_exact(dtype, true);
}

TEST_F(Sm90Toolkit, TheSchedulerCoversEveryTileWithPairsOfBlocks) {
  expect_exact(DType::f16, false, 2);
}

TEST_F(Sm90Toolkit, TheSchedulerCoversEveryKBlockWithSplitK) {
  expect_exact(DType::f16, false, 1, 2);
  expect_exact(DType::i8, false, 1, 4);
}

}  // namespace
}  // namespace gemmet::test
