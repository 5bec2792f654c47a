#include "backends/rocm/backend.hpp"

#include "backends/rocm/candidates.hpp"
#include "backends/rocm/driver.hpp"
#include "backends/rocm/queue.hpp"
#include "core/dtypes.hpp"
#include "plan/device_allocator.hpp"
#include "vendor/rocblas_api.hpp"

namespace gemmet::detail::rocm {
namespace {

DeviceTraits traits_of(int index) {
  const hip::DeviceProperties card = hip::properties(index);
  // The last cache of recent cards lies beyond L2, and HIP does not give its size.
  constexpr std::size_t largest_cache_bytes = std::size_t{256} << 20U;
  // Rules here only weigh one copy against another, so round figures serve.
  return {.name = fmt::format("{} ({}, {} CUs)", card.name, card.architecture, card.compute_units),
          .bytes_per_second = 1e12,
          .operations_per_second = 1e14,
          .launch_seconds = 5e-6,
          .needs_alignment = false,
          .cache_bytes = std::min(largest_cache_bytes, card.total_bytes / 64)};
}

/// How many of beta's, the bias and the residual a problem adds.
int term_count(const Problem& problem) {
  return (problem.bias ? 1 : 0) + (problem.residual ? 1 : 0) +
         (problem.formula.beta != ScalarUse::none ? 1 : 0);
}

/// What rocBLAS would have to add in a pass of its own.
bool needs_sums(const Problem& problem) {
  if (problem.kind == Kind::vector) {
    return problem.routine == Routine::axpy || problem.routine == Routine::scal;
  }
  const bool has_beta = problem.formula.beta != ScalarUse::none;
  const int terms = term_count(problem);
  return terms > 1 || (problem.kind == Kind::epilogue && (has_beta || (problem.a && terms > 0)));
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
  const auto no_kernel = [](std::string_view for_what) {
    return fmt::format("rocBLAS has no kernel for {}", for_what);
  };
  if (problem.kind == Kind::scaled_matmul) return "only the CPU and NVIDIA multiply FP8 and i8";
  if (std::ranges::find(candidates(), problem.kind, &Candidate::kind) == candidates().end()) {
    return no_kernel(name_of(problem.kind));
  }
  if (problem.formula.has_activation()) {
    return no_kernel(
        fmt::format("the activation {}", to_string(problem.formula.activation.kind())));
  }
  if (problem.kind == Kind::copy && problem.a.dtype != problem.out.dtype) {
    return no_kernel("a copy that changes the dtype");
  }
  // A product takes one addend and a pass adds two arrays, and each then rounds to out's dtype.
  if (is_16_bit_float(problem.out.dtype) && term_count(problem) + (problem.a ? 1 : 0) > 2) {
    return no_kernel("adding two terms to a 16-bit sum with one rounding; ask for an f32 out");
  }
  if (problem.out.dtype == DType::bf16 && needs_sums(problem) &&
      !vendor::rocblas::has_bf16_vectors()) {
    return no_kernel("adding or scaling in bf16 before ROCm 5.6");
  }
  return "";
}

std::string RocmBackend::libraries_for(Kind /*kind*/) const {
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
