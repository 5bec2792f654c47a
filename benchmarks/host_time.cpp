// The host's time for a one-shot matmul on an NVIDIA GPU, against calling cuBLAS directly.

#include <fmt/core.h>

#include <chrono>
#include <iostream>

#include "bench/cublas_handles.hpp"
#include "bench/operand_pool.hpp"
#include "families/gemm.hpp"

namespace {

using namespace gemmet;

template <class Work>
double microseconds_for(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
      .count();
}

/// The same small GEMM again and again, in bursts too short to fill the launch queue.
void repeated_call(tools::Rig& rig, const tools::Epilogue& epilogue) {
  using tools::Gemm;
  Context& ctx = rig.context();
  constexpr int burst = 100;
  constexpr int rounds = 300;
  constexpr std::int64_t size = 128;
  const Gemm gemm{{size, size, size, 'T'}, DType::f16, epilogue};
  tools::OperandPool pool{ctx};
  const tools::Operands operands = pool.trial_for(gemm).sets.front();
  const tools::Contender prepared = cublaslt_gemm(rig, gemm).run;
  // As a user has them: row-major matrices with no batch.
  const ConstView x = operands[Gemm::b].t().reshape({size, size});
  const ConstView w = operands[Gemm::a].t().reshape({size, size});
  const View y = operands.out.t().reshape({size, size});
  const auto bias =
      epilogue.bias ? std::optional{operands[Gemm::bias].reshape({size})} : std::nullopt;

  std::vector<double> own;
  std::vector<double> vendor;
  const auto time_burst = [&](const auto& call) {
    ctx.synchronize();
    return microseconds_for([&] {
             for (int i = 0; i < burst; ++i) call();
           }) /
           burst;
  };
  for (int round = 0; round < rounds; ++round) {
    own.push_back(time_burst([&] { matmul(ctx, x, w, y, {.bias = bias}); }));
    vendor.push_back(time_burst([&] { prepared(operands); }));
  }
  ctx.synchronize();
  fmt::print("repeated call{}: gemmet {:.2f} us, prepared cublasLtMatmul {:.2f} us, {:+.2f} us\n",
             bias ? " with a bias" : "", tools::median_of(own), tools::median_of(vendor),
             tools::median_of(own) - tools::median_of(vendor));
}

/// One decoding step's two GEMMs, over the first `length` rows of a KV cache.
class Attention {
 public:
  static constexpr int heads = 32;
  static constexpr int width = 128;
  static constexpr int capacity = 2048;

  explicit Attention(Context& ctx) : ctx_(ctx) {
    const Tensor value = ctx.upload(ConstView{std::span{half_}});
    for (Tensor* tensor : {&query_, &keys_, &values_}) {
      ctx.copy(value.broadcast_to(tensor->shape()), *tensor);
    }
    ctx.synchronize();
  }

  void by_gemmet(int length) {
    const View scores = scores_.slice(2, 0, length);
    matmul(ctx_, query_, keys_.slice(1, 0, length).t(), scores);
    matmul(ctx_, scores, values_.slice(1, 0, length), result_);
  }

  void by_cublas(cublasHandle_t handle, int length) {
    const auto gemm = [&](cublasOperation_t op_a, int m, int k, const Tensor& a, const Tensor& b,
                          Tensor& c) {
      const float one = 1;
      const float zero = 0;
      const auto ldb = static_cast<int>(b.shape()[2]);
      const auto ldc = static_cast<int>(c.shape()[2]);
      vendor::cublas::check(
          vendor::loaded<tools::CublasGemmApi>().gemm_strided_batched_ex(
              handle, op_a, CUBLAS_OP_N, m, 1, k, &one, a.data(), CUDA_R_16F, width, a.strides()[0],
              b.data(), CUDA_R_16F, ldb, ldb, &zero, c.data(), CUDA_R_16F, ldc, ldc, heads,
              CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
          "cublasGemmStridedBatchedEx");
    };
    gemm(CUBLAS_OP_T, length, width, keys_, query_, scores_);
    gemm(CUBLAS_OP_N, width, length, values_, scores_, result_);
  }

 private:
  Context& ctx_;
  std::array<Float16, 1> half_{Float16{0.01F}};
  Tensor query_ = ctx_.empty(DType::f16, {heads, 1, width});
  Tensor keys_ = ctx_.empty(DType::f16, {heads, capacity, width});
  Tensor values_ = ctx_.empty(DType::f16, {heads, capacity, width});
  Tensor scores_ = ctx_.empty(DType::f16, {heads, 1, capacity});
  Tensor result_ = ctx_.empty(DType::f16, {heads, 1, width});
};

/// Every shape is new to both sides. They share cuBLASLt's cache of heuristics, so it is emptied
/// before each pass. The first pass only loads the kernels.
void growing_shapes(Context& ctx, cublasHandle_t handle) {
  const auto pass = [&](const auto& step) {
    const std::size_t capacity = vendor::cublaslt::heuristics_cache_capacity();
    vendor::cublaslt::set_heuristics_cache_capacity(0);
    vendor::cublaslt::set_heuristics_cache_capacity(capacity);
    ctx.clear_plan_cache();
    double total = 0;
    for (int length = 1; length <= Attention::capacity; ++length) {
      if (length % 16 == 1) ctx.synchronize();
      total += microseconds_for([&] { step(length); });
    }
    return total / (2 * Attention::capacity);
  };
  Attention attention{ctx};
  std::vector<double> own;
  std::vector<double> vendor;
  for (int round = 0; round < 4; ++round) {
    own.push_back(pass([&](int length) { attention.by_gemmet(length); }));
    vendor.push_back(pass([&](int length) { attention.by_cublas(handle, length); }));
  }
  own.erase(own.begin());
  vendor.erase(vendor.begin());
  fmt::print(
      "new shape: gemmet {:.2f} us, cublasGemmStridedBatchedEx {:.2f} us, {:.2f}x the time\n",
      tools::median_of(own), tools::median_of(vendor),
      tools::median_of(own) / tools::median_of(vendor));
}

}  // namespace

int main() try {
  Context ctx{Device::cuda()};
  tools::Rig rig{ctx};
  repeated_call(rig, {});
  repeated_call(rig, {.bias = true});
  growing_shapes(ctx, rig.get<tools::CublasHandles>().handle.native());
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
