#include "backends/cuda/backend.hpp"
#include "backends/cuda/common/scalars.hpp"
#include "backends/cuda/gemm/candidates.hpp"
#include "backends/cuda/gemm/cublaslt_algorithms.hpp"
#include "backends/cuda/queue.hpp"
#include "core/integers.hpp"
#include "vendor/cublaslt_api.hpp"

namespace gemmet::detail::cuda {
namespace {

/// How a plan works around its algorithm's faults.
struct Remedies {
  struct DeviceScalars {
    kernels::Target target;
    kernels::UnitScalars units;
  };
  /// Given a host beta of 1 with C in place, cuBLASLt rounds the product and then adds it to
  /// memory by a TMA reduction. In device pointer mode it cannot see that beta is 1.
  std::optional<DeviceScalars> device_scalars;
  /// Runs after the GEMM, or is null.
  PlanPtr redo;
};

class CublasltMatmul final : public PlanFor<MatmulProblem> {
 public:
  CublasltMatmul(std::string name, const lt::Handle& handle,
                 std::unique_ptr<const Descriptors> descriptors, const lt::Algorithm& algorithm,
                 Remedies remedies)
      : PlanFor(std::move(name), remedies.device_scalars
                                     ? scalars_offset(algorithm) + (2 * sizeof(float))
                                     : algorithm.workspace_bytes),
        handle_(handle),
        descriptors_(std::move(descriptors)),
        algorithm_(algorithm),
        remedies_(std::move(remedies)) {}

  void run(Queue& queue, const Arguments& arguments) const override {
    multiply(queue, arguments);
    if (remedies_.redo) remedies_.redo->run_any(queue, arguments.erased());
  }

 private:
  static std::size_t scalars_offset(const lt::Algorithm& algorithm) {
    return round_up<std::size_t>(algorithm.workspace_bytes, vector_bytes);
  }

  void multiply(Queue& queue, const Arguments& arguments) const {
    const Lowering& lowering = descriptors_->lowering;
    const std::complex<double> beta =
        lowering.addend == Lowering::Addend::out ? arguments.beta.value : 1;
    const bool hides_scalars = remedies_.device_scalars && std::complex<float>{beta} == 1.0F &&
                               lowering.c_of(arguments.data) == arguments.data.out;
    const lt::Scalars scalars = hides_scalars
                                    ? on_device(*remedies_.device_scalars, queue, arguments)
                                    : lt::Scalars{arguments.alpha.value, beta};
    if (!lowering.has_addresses() && !hides_scalars) {
      return launch(queue, arguments, descriptors_->plain, scalars);
    }
    lt::MatmulDescriptor::Settings settings = descriptors_->settings;
    settings.pointer_mode = scalars.mode();
    lt::MatmulDescriptor::Storage storage;
    lt::MatmulDescriptor descriptor{settings, storage};
    if (lowering.has_bias_vector) {
      descriptor.set_bias({arguments.data.bias, descriptors_->layouts.d.bytes()});
    }
    set_scales(descriptor, lowering, arguments.data);
    launch(queue, arguments, descriptor, scalars);
  }

  /// alpha and a beta of 1, in device memory.
  lt::Scalars on_device(const Remedies::DeviceScalars& remedy, Queue& queue,
                        const Arguments& arguments) const {
    const double alpha = arguments.alpha.value.real();
    const void* address = alpha < 0 ? remedy.units.minus_one : remedy.units.one;
    if (std::abs(alpha) != 1) {
      std::byte* const stored = arguments.workspace + scalars_offset(algorithm_);
      address = stored;
      vendor::cuda::check(kernels::store_scalars({.real = alpha}, {}, stored, DType::f32,
                                                 remedy.target, CudaQueue::of(queue).native()),
                          "gemmet's kernel for scalars");
    }
    return {lt::OnDevice{lt::DataType::f32, address},
            lt::OnDevice{lt::DataType::f32, remedy.units.one}};
  }

  void launch(Queue& queue, const Arguments& arguments, const lt::MatmulDescriptor& descriptor,
              const lt::Scalars& scalars) const {
    const Lowering& lowering = descriptors_->lowering;
    const lt::Layouts& layouts = descriptors_->layouts;
    lt::matmul(handle_, descriptor, layouts, algorithm_, scalars,
               {.a = {lowering.form.a_of(arguments.data), layouts.a.bytes()},
                .b = {lowering.form.b_of(arguments.data), layouts.b.bytes()},
                .c = {lowering.c_of(arguments.data), layouts.c.bytes()},
                .d = {arguments.data.out, layouts.d.bytes()},
                .workspace = {arguments.workspace, algorithm_.workspace_bytes}},
               CudaQueue::of(queue).current());
  }

  const lt::Handle& handle_;
  std::unique_ptr<const Descriptors> descriptors_;
  lt::Algorithm algorithm_;
  Remedies remedies_;
};

Remedies remedies_for(const VendorKernel& kernel, const MatmulProblem& problem,
                      const Planner& planner) {
  Remedies remedies;
  if (find_erratum(kernel, problem, Remedy::device_scalars) != nullptr) {
    auto& scalars = remedies.device_scalars.emplace(
        Remedies::DeviceScalars{CudaBackend::of(planner).kernel_target(), {}});
    vendor::cuda::check(kernels::find_unit_scalars(scalars.units), "cudaGetSymbolAddress");
  }
  if (find_erratum(kernel, problem, Remedy::redo) != nullptr) {
    remedies.redo = redo_nan(problem, planner).plan;
  }
  return remedies;
}

std::optional<VettedAlgorithm> named(const AlgorithmSource& source, std::string_view variant) {
  for (const VettedAlgorithm& one : source.all()) {
    if (name_of(one.algorithm) == variant) return one;
  }
  return std::nullopt;
}

}  // namespace

bool cublaslt_fuses(const MatmulProblem& problem) {
  const auto lowering = lower(problem);
  return lowering && find_erratum(any_kernel_for(problem, *lowering), problem) == nullptr;
}

bool cublaslt_multiplies(const MatmulProblem& problem, const Planner& planner) {
  const auto square = [](DType dtype, const Dims& strides) {
    return Operand{true, dtype, false, vector_bytes, {64, 64}, strides};
  };
  MatmulProblem bare;
  bare.a = square(problem.a.dtype, {64, 1});
  bare.b = square(problem.b.dtype, {1, 64});
  bare.out = square(problem.a.dtype == DType::i8 ? DType::i32 : DType::f32, {64, 1});
  return static_cast<bool>(cublaslt_matmul(bare, Planner{planner.backend()}));
}

Offer cublaslt_matmul(const MatmulProblem& problem, const Planner& planner) {
  const auto lowering = lower(problem);
  if (!lowering) return refusal("cuBLASLt does not take this layout or epilogue");
  auto descriptors = std::make_unique<const Descriptors>(problem, *lowering);
  const AlgorithmSource source{problem, *descriptors, planner};
  const std::string_view variant = planner.variant();
  const auto chosen = variant.empty() ? source.first() : named(source, variant);
  if (!chosen) return refusal("cuBLASLt offers no such algorithm");
  if (chosen->fault != nullptr) return refusal(to_text(*chosen->fault));
  return offer<CublasltMatmul>(variant.empty() ? "cublaslt" : fmt::format("cublaslt:{}", variant),
                               source.handle(), std::move(descriptors), chosen->algorithm,
                               remedies_for(chosen->kernel, problem, planner));
}

std::vector<std::string> cublaslt_variants(const MatmulProblem& problem, const Planner& planner) {
  const auto lowering = lower(problem);
  if (!lowering) return {};
  const Descriptors descriptors{problem, *lowering};
  const AlgorithmSource source{problem, descriptors, planner};
  const auto first = source.first();
  std::vector names{first ? name_of(first->algorithm) : ""};
  for (const VettedAlgorithm& one : source.all()) {
    std::string name = name_of(one.algorithm);
    if (one.fault == nullptr && std::ranges::find(names, name) == names.end()) {
      names.push_back(std::move(name));
    }
  }
  names.erase(names.begin());
  return names;
}

}  // namespace gemmet::detail::cuda
