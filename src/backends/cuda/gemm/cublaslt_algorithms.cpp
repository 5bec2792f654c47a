#include "backends/cuda/gemm/cublaslt_algorithms.hpp"

#include <cstdlib>

#include "backends/cuda/backend.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "vendor/cublaslt_api.hpp"

namespace gemmet::detail::cuda {
namespace {

/// What NVIDIA advises for Hopper. No algorithm gains from more.
constexpr std::size_t max_workspace_bytes = std::size_t{32} << 20U;
/// With more, the heuristic chooses split-K for FP8 GEMMs that run a tenth faster without it.
constexpr std::size_t usual_fp8_workspace_bytes = std::size_t{1} << 20U;
/// More than the heuristic has for most problems.
constexpr int max_variants = 32;

/// The alignment that every matrix of the batch has.
std::uint32_t batch_alignment(const Operand& operand) {
  const auto step = static_cast<std::uint64_t>(batch_stride(operand) * bytes_of(operand.dtype));
  return static_cast<std::uint32_t>(alignment_of(step, operand.alignment));
}

/// Whether this process is an MPS client with only a share of the SMs.
bool has_mps_share() {
  static const bool has = [] {
    const char* const percentage = secure_getenv("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE");
    return percentage != nullptr && std::strtod(percentage, nullptr) < 100;
  }();
  return has;
}

}  // namespace

VendorKernel any_kernel_for(const MatmulProblem& problem, const Lowering& lowering) {
  return {.library = VendorLibrary::cublaslt,
          .version = any_later_release,
          .adds_bias = lowering.has_bias_vector,
          .adds_c =
              lowering.addend != Lowering::Addend::out || problem.epilogue.beta != ScalarUse::none};
}

AlgorithmSource::AlgorithmSource(const MatmulProblem& problem, const Descriptors& descriptors,
                                 const Planner& planner)
    : problem_(problem),
      descriptors_(descriptors),
      handle_(CudaBackend::of(planner).shared<lt::Handle>()),
      call_(any_kernel_for(problem, descriptors.lowering)) {
  call_.version = lt::version();
  call_.architecture = planner.backend().traits().architecture;
}

VettedAlgorithm AlgorithmSource::vet(const lt::Algorithm& algorithm) const {
  VendorKernel kernel = call_;
  kernel.number = algorithm.id();
  kernel.splits = lt::split_count(algorithm);
  if (kernel.splits > 1) kernel.stage_k = lt::stage_k(algorithm);
  kernel.outgrows_mps_share = has_mps_share() && !lt::has_small_clusters(algorithm);
  const Erratum* const barred = find_erratum(kernel, problem_);
  return {algorithm, kernel,
          barred != nullptr ? barred : find_erratum(kernel, problem_, Remedy::other_split_count)};
}

std::optional<VettedAlgorithm> AlgorithmSource::with_other_split_count(
    const VettedAlgorithm& faulty) const {
  // Fewer splits need no more workspace, and no more waves of blocks.
  for (auto splits = static_cast<int>(faulty.kernel.splits) - 1; splits >= 1; --splits) {
    const auto algorithm = lt::check_algorithm(handle_, descriptors_.plain, descriptors_.layouts,
                                               lt::with_split_count(faulty.algorithm, splits));
    if (!algorithm) continue;
    if (const VettedAlgorithm other = vet(*algorithm); other.fault == nullptr) return other;
  }
  return std::nullopt;
}

std::vector<VettedAlgorithm> AlgorithmSource::ask(int count, std::uint32_t alignment) const {
  const Lowering& lowering = descriptors_.lowering;
  using enum lt::Reduction;
  const auto alignment_for = [&](const Operand& operand) {
    const auto element = static_cast<std::uint32_t>(bytes_of(operand.dtype));
    return std::min(batch_alignment(operand), std::max(alignment, element));
  };
  // Where C is not D, the heuristic can offer a kernel that one's leading dimension does not suit.
  const auto leading_bytes =
      static_cast<std::uint64_t>((lowering.ldc | lowering.form.ldc) * bytes_of(problem_.out.dtype));
  const auto output_alignment = [&](const Operand& operand) {
    const std::uint32_t own = alignment_for(operand);
    if (lowering.addend == Lowering::Addend::out) return own;
    return static_cast<std::uint32_t>(alignment_of(leading_bytes, own));
  };
  const bool is_first_of_fp8 = count == 1 && is_fp8(problem_.a.dtype);
  const lt::Preference preference{
      {std::min(problem_.workspace_limit,
                is_first_of_fp8 ? usual_fp8_workspace_bytes : max_workspace_bytes),
       {alignment_for(lowering.form.a_of(problem_)), alignment_for(lowering.form.b_of(problem_)),
        output_alignment(lowering.c_of(problem_)), output_alignment(problem_.out)},
       is_16_bit_float(problem_.out.dtype)
           ? vendor::Flags{compute_type}
           : vendor::Flags<lt::Reduction>{in_place, compute_type, output_type}}};
  std::vector<VettedAlgorithm> vetted;
  for (const lt::Algorithm& algorithm :
       lt::heuristic(handle_, descriptors_.plain, descriptors_.layouts, preference, count)) {
    const VettedAlgorithm offered = vet(algorithm);
    if (offered.fault != nullptr && offered.fault->remedy == Remedy::other_split_count) {
      if (const auto other = with_other_split_count(offered)) vetted.push_back(*other);
    }
    vetted.push_back(offered);
  }
  return vetted;
}

std::optional<VettedAlgorithm> AlgorithmSource::first() const {
  const std::vector<VettedAlgorithm> best = ask(1, vector_bytes);
  if (best.empty()) return std::nullopt;
  // A fault that comes with an epilogue is better avoided by unfusing it than by a slower kernel.
  if (best.front().fault == nullptr || call_.adds_bias || problem_.epilogue.has_activation()) {
    return best.front();
  }
  // Told of less alignment, the heuristic leaves out the TMA kernels for older families.
  for (const std::int64_t alignment : {vector_bytes, vector_bytes / 2}) {
    for (const VettedAlgorithm& next : ask(max_variants, static_cast<std::uint32_t>(alignment))) {
      if (next.fault == nullptr) return next;
    }
  }
  return best.front();
}

std::vector<VettedAlgorithm> AlgorithmSource::all() const {
  return ask(max_variants, vector_bytes);
}

}  // namespace gemmet::detail::cuda
