#include <array>
#include <cstring>

#include "backends/cuda/backend.hpp"
#include "backends/cuda/candidates.hpp"
#include "backends/cuda/errata.hpp"
#include "backends/cuda/queue.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "plan/blas_form.hpp"
#include "vendor/cublaslt.hpp"

namespace gemmet::detail::cuda {
namespace {

namespace lt = vendor::cublaslt;
using vendor::cuda::data_type;

/// What NVIDIA advises for Hopper. No algorithm gains from more.
constexpr std::size_t most_workspace_bytes = std::size_t{32} << 20U;

/// A problem in cuBLASLt's terms.
struct Lowering {
  BlasForm form;
  /// The operand that is passed as C: out, or else a residual or a bias that is a whole matrix.
  Slot addend = Slot::out;
  std::int64_t addend_leading = 0;
  bool has_bias_vector = false;
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
};

std::int64_t batch_stride(const Operand& operand) {
  return operand.rank() == 3 ? operand.strides[0] : 0;
}

bool is_bias_vector(const Operand& bias, const BlasForm& form) {
  return !is_complex(bias.dtype) && bias.alignment == vector_bytes && batch_stride(bias) == 0 &&
         bias.stride(form.n_dim()) == 0 && (form.m == 1 || bias.stride(form.m_dim) == 1);
}

std::optional<cublasLtEpilogue_t> epilogue_for(const Problem& problem, bool has_bias) {
  const ActivationKind kind = problem.formula.activation.kind();
  if (kind == ActivationKind::identity) {
    return has_bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
  }
  if (kind == ActivationKind::relu) {
    return has_bias ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_RELU;
  }
  // Its GELU uses the hardware's tanh, which is good for 11 bits.
  if (kind == ActivationKind::gelu_tanh && is_16_bit_float(problem.out.dtype)) {
    return has_bias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
  }
  return std::nullopt;
}

std::optional<Lowering> lower(const Problem& problem) {
  const auto form = blas_form(problem);
  if (!form || problem.out.rank() > 3 || problem.formula.needs_own_scalars()) return std::nullopt;
  if (problem.out.rank() == 3 && problem.out.size(0) > int32_limit) return std::nullopt;
  Lowering lowering{.form = *form, .addend_leading = form->ldc};
  lowering.has_bias_vector = problem.bias && is_bias_vector(problem.bias, *form);

  for (const Slot slot : {Slot::bias, Slot::residual}) {
    const Operand& term = problem[slot];
    if (!term || (slot == Slot::bias && lowering.has_bias_vector)) continue;
    const auto lines = lines_of(term);
    const bool c_is_free = lowering.addend == Slot::out && problem.formula.beta == ScalarUse::none;
    if (!c_is_free || !lines || lines->contiguous != form->m_dim || term.conjugate) {
      return std::nullopt;
    }
    lowering.addend = slot;
    lowering.addend_leading = lines->leading;
  }
  for (const Slot slot : {Slot::a, Slot::b, lowering.addend, Slot::out}) {
    if (batch_stride(problem[slot]) < 0) return std::nullopt;
  }
  const auto epilogue = epilogue_for(problem, lowering.has_bias_vector);
  if (!epilogue) return std::nullopt;
  lowering.epilogue = *epilogue;
  return lowering;
}

lt::MatmulDescriptor::Settings settings_for(const Problem& problem, const Lowering& lowering) {
  const DType wide = accumulator_of(problem.a.dtype);
  cublasComputeType_t compute =
      problem.precision == Precision::tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
  if (wide == DType::f64 || wide == DType::c128) compute = CUBLAS_COMPUTE_64F;
  const auto operation = [](const BlasInput& input) {
    constexpr std::array operations{CUBLAS_OP_N, CUBLAS_OP_T, CUBLAS_OP_C};
    return operations[static_cast<std::size_t>(input.transpose)];
  };
  return {compute, data_type(wide), operation(lowering.form.a), operation(lowering.form.b),
          lowering.epilogue};
}

lt::Layouts layouts_for(const Problem& problem, const Lowering& lowering) {
  const BlasForm& form = lowering.form;
  const auto batch = static_cast<std::int32_t>(problem.out.rank() == 3 ? problem.out.size(0) : 1);
  const auto layout = [&](Slot slot, std::int64_t rows, std::int64_t columns, std::int64_t leading,
                          Transpose transpose = Transpose::no) {
    if (transpose != Transpose::no) std::swap(rows, columns);
    return lt::MatrixLayout{{data_type(problem[slot].dtype), rows, columns, leading, batch,
                             batch_stride(problem[slot])}};
  };
  return {layout(form.a.slot, form.m, form.k, form.a.leading, form.a.transpose),
          layout(form.b.slot, form.k, form.n, form.b.leading, form.b.transpose),
          layout(lowering.addend, form.m, form.n, lowering.addend_leading),
          layout(Slot::out, form.m, form.n, form.ldc)};
}

/// A scalar in the accumulator's dtype. A real one is the start of a complex one.
class HostScalar {
 public:
  explicit HostScalar(std::complex<double> value) : wide_(value), narrow_(value) {}
  const void* as(cudaDataType_t type) const {
    return type == CUDA_R_64F || type == CUDA_C_64F ? static_cast<const void*>(&wide_) : &narrow_;
  }

 private:
  alignas(16) std::complex<double> wide_;
  alignas(16) std::complex<float> narrow_;
};

/// All that the heuristic and the call share.
struct Descriptors {
  Descriptors(const Problem& problem, const Lowering& of)
      : lowering(of),
        settings(settings_for(problem, of)),
        plain(settings),
        layouts(layouts_for(problem, of)) {}
  Lowering lowering;
  lt::MatmulDescriptor::Settings settings;
  lt::MatmulDescriptor plain;
  lt::Layouts layouts;
};

class CublasltMatmul final : public Plan {
 public:
  CublasltMatmul(const lt::Handle& handle, std::unique_ptr<const Descriptors> descriptors,
                 const lt::Algorithm& algorithm)
      : Plan("cublaslt", algorithm.workspaceSize),
        handle_(handle),
        descriptors_(std::move(descriptors)),
        algorithm_(algorithm) {}

  void run(Queue& queue, const Arguments& arguments) const override {
    // The bias's address is part of the descriptor, so threads cannot share one that has it.
    if (descriptors_->lowering.has_bias_vector) {
      launch(queue, arguments, lt::MatmulDescriptor{descriptors_->settings, arguments.data.bias});
    } else {
      launch(queue, arguments, descriptors_->plain);
    }
  }

 private:
  void launch(Queue& queue, const Arguments& arguments,
              const lt::MatmulDescriptor& descriptor) const {
    const Lowering& lowering = descriptors_->lowering;
    const cudaDataType_t type = descriptors_->settings.scale;
    const HostScalar alpha{arguments.alpha.value};
    const HostScalar beta{lowering.addend == Slot::out ? arguments.beta.value : 1};
    lt::matmul(
        handle_, descriptor, descriptors_->layouts,
        {alpha.as(type), arguments.data[lowering.form.a.slot], arguments.data[lowering.form.b.slot],
         beta.as(type), arguments.data[lowering.addend], arguments.data.out},
        algorithm_, arguments.workspace, CudaQueue::of(queue).native());
  }

  const lt::Handle& handle_;
  std::unique_ptr<const Descriptors> descriptors_;
  lt::Algorithm algorithm_;
};

/// The alignment that every matrix of the batch has.
std::uint32_t batch_alignment(const Operand& operand) {
  const auto step = static_cast<std::uint64_t>(batch_stride(operand) * bytes_of(operand.dtype));
  return static_cast<std::uint32_t>(alignment_of(step, operand.alignment));
}

}  // namespace

bool cublaslt_fuses(const Problem& problem) { return lower(problem).has_value(); }

Offer cublaslt_matmul(const Problem& problem, const Planner& planner) {
  const auto lowering = lower(problem);
  if (!lowering) return refusal("cuBLASLt does not take this layout or epilogue");
  const lt::Handle& handle = CudaBackend::of(planner).shared<lt::Handle>();
  auto descriptors = std::make_unique<const Descriptors>(problem, *lowering);
  const lt::Preference preference{{
      .workspace_bytes = std::min(problem.workspace_limit, most_workspace_bytes),
      .alignment_a = batch_alignment(problem[lowering->form.a.slot]),
      .alignment_b = batch_alignment(problem[lowering->form.b.slot]),
      .alignment_c = batch_alignment(problem[lowering->addend]),
      .alignment_d = batch_alignment(problem.out),
      .sums_in_output_type = !is_16_bit_float(problem.out.dtype),
  }};
  const auto algorithms =
      lt::heuristic(handle, descriptors->plain, descriptors->layouts, preference, 1);
  if (algorithms.empty()) return refusal("cuBLASLt has no algorithm");
  if (problem.formula.activation.kind() == ActivationKind::relu &&
      !relu_keeps_nan(lt::algorithm_id(algorithms.front()))) {
    return refusal("the algorithm's ReLU may turn NaN into 0");
  }
  return offer<CublasltMatmul>(handle, std::move(descriptors), algorithms.front());
}

}  // namespace gemmet::detail::cuda
