#include "backends/rocm/backend.hpp"

#include "backends/rocm/candidates.hpp"
#include "backends/rocm/driver.hpp"
#include "backends/rocm/queue.hpp"
#include "core/dtypes.hpp"
#include "families/blas_vectors.hpp"
#include "families/elementwise.hpp"
#include "families/matmul.hpp"
#include "plan/device_allocator.hpp"
#include "vendor/rocblas_api.hpp"

namespace gemmet::detail::rocm {
namespace {

DeviceTraits traits_of(int index) {
  const hip::DeviceProperties card = hip::properties(index);
  // Recent cards have an Infinity Cache beyond L2, whose size HIP does not report.
  constexpr std::size_t largest_cache_bytes = std::size_t{256} << 20U;
  // Rules here only weigh one copy against another, so round figures serve.
  return {.name = fmt::format("{} ({}, {} CUs)", card.name, card.architecture, card.compute_units),
          .bytes_per_second = 1e12,
          .operations_per_second = 1e14,
          .launch_seconds = 5e-6,
          .needs_alignment = false,
          .cache_bytes = std::min(largest_cache_bytes, card.total_bytes / 64)};
}

std::string no_kernel(std::string_view for_what) {
  return fmt::format("rocBLAS has no kernel for {}", for_what);
}

/// For a problem that needs an axpy or a scal in this dtype.
std::string lacks_vector_arithmetic(DType dtype) {
  if (dtype != DType::bf16 || vendor::rocblas::has_bf16_vectors()) return "";
  return no_kernel("adding or scaling in bf16 before ROCm 5.6");
}

/// `has_result` is false for an epilogue pass with no x.
template <HasEpilogue P>
std::string lacks_epilogue(const P& problem, bool has_result) {
  const Epilogue& epilogue = problem.epilogue;
  if (epilogue.has_activation()) {
    return no_kernel(fmt::format("the activation {}", to_string(epilogue.activation.kind())));
  }
  const bool has_beta = epilogue.beta != ScalarUse::none;
  const int addends = (problem.bias ? 1 : 0) + (problem.residual ? 1 : 0) + (has_beta ? 1 : 0);
  // A GEMM takes one addend and a pass adds two arrays, and each then rounds to out's dtype.
  if (is_16_bit_float(problem.out.dtype) && addends + (has_result ? 1 : 0) > 2) {
    return no_kernel("adding two terms to a 16-bit sum with one rounding; ask for an f32 out");
  }
  const bool is_pass = std::is_same_v<P, EpilogueProblem>;
  const bool needs_axpy = addends > 1 || (is_pass && (has_beta || (has_result && addends > 0)));
  return needs_axpy ? lacks_vector_arithmetic(problem.out.dtype) : "";
}

}  // namespace

RocmBackend::RocmBackend(int index)
    : Backend(Device::rocm(index), traits_of(index), candidate_table()),
      allocator_(std::make_shared<DeviceAllocator<hip::Allocation>>()) {}

void RocmBackend::with_planning_handle(
    const std::function<void(vendor::rocblas::Handle&)>& ask) const {
  const std::lock_guard lock{mutex_};
  if (!planning_handle_) planning_handle_.emplace(hip::Stream{});
  ask(*planning_handle_);
}

std::unique_ptr<Queue> RocmBackend::make_queue(std::optional<NativeStream> borrowed) const {
  return std::make_unique<RocmQueue>(handles(), borrowed);
}

std::string RocmBackend::lacks(const Problem& problem) const {
  const auto* const gemm = problem.as<MatmulProblem>();
  if (gemm != nullptr && is_scaled(*gemm)) return "only the CPU and NVIDIA multiply FP8 and i8";
  if (candidates(problem).empty()) return no_kernel(problem.name());
  if (gemm != nullptr) return lacks_epilogue(*gemm, true);
  if (const auto* pass = problem.as<EpilogueProblem>()) {
    return lacks_epilogue(*pass, pass->x.present);
  }
  if (const auto* copy = problem.as<CopyProblem>(); copy && copy->x.dtype != copy->out.dtype) {
    return no_kernel("a copy that changes the dtype");
  }
  if (const auto* update = problem.as<VectorUpdateProblem>();
      update && update->routine != Routine::copy) {
    return lacks_vector_arithmetic(update->y.dtype);
  }
  return "";
}

std::string RocmBackend::libraries_for(const Problem& /*problem*/) const {
  // The whole string, as builds of one version number their solutions differently.
  return "rocblas " + vendor::rocblas::version_string();
}

int RocmBackend::enter() const { return hip::enter_device(device().index()); }
void RocmBackend::leave(int previous) const noexcept {
  hip::leave_device(device().index(), previous);
}

int device_count() {
  const int count = hip::device_count();
  vendor::rocblas::version();
  return count;
}

void require_usable(int index) { vendor::rocblas::require_kernel_files(index); }

std::unique_ptr<Backend> make_backend(int index) { return std::make_unique<RocmBackend>(index); }

std::vector<vendor::LibraryStatus> libraries() {
  return {vendor::status_of<hip::Api>("hip"), vendor::status_of<vendor::rocblas::Api>("rocblas")};
}

}  // namespace gemmet::detail::rocm
