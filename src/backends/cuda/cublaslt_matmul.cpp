#include <gemmet/vendor/cublaslt.hpp>

#include "backends/cuda/backend.hpp"
#include "backends/cuda/candidates.hpp"
#include "backends/cuda/errata.hpp"
#include "backends/cuda/queue.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "plan/blas_form.hpp"
#include "vendor/cublaslt_api.hpp"

namespace gemmet::detail::cuda {
namespace {

namespace lt = vendor::cublaslt;
using vendor::cublas::data_type;

/// What NVIDIA advises for Hopper. No algorithm gains from more.
constexpr std::size_t most_workspace_bytes = std::size_t{32} << 20U;
/// With more, the heuristic splits sums of FP8 that run a tenth faster whole.
constexpr std::size_t usual_fp8_workspace_bytes = std::size_t{1} << 20U;

/// A problem in cuBLASLt's terms.
struct Lowering {
  BlasForm form;
  /// The operand that is passed as C: out, or else a residual or a bias that is a whole matrix.
  Slot addend = Slot::out;
  std::int64_t addend_leading = 0;
  bool has_bias_vector = false;
  lt::Epilogue epilogue = lt::Epilogue::none;
  /// The scales of A and B.
  std::array<std::optional<Slot>, 2> scales{};
  bool has_vector_scales = false;

  /// Whether the descriptor holds an operand's address, so that threads cannot share one.
  bool has_addresses() const { return has_bias_vector || scales[0] || scales[1]; }
};

std::int64_t batch_stride(const Operand& operand) {
  return operand.rank() == 3 ? operand.strides[0] : 0;
}

bool is_bias_vector(const Operand& bias, const BlasForm& form) {
  return !is_complex(bias.dtype) && bias.alignment == vector_bytes && batch_stride(bias) == 0 &&
         bias.stride(form.n_dim()) == 0 && (form.m == 1 || bias.stride(form.m_dim) == 1);
}

std::optional<lt::Epilogue> epilogue_for(const Problem& problem, bool has_bias) {
  const ActivationKind kind = problem.formula.activation.kind();
  if (kind == ActivationKind::identity) {
    return has_bias ? lt::Epilogue::bias : lt::Epilogue::none;
  }
  if (kind == ActivationKind::relu) {
    return has_bias ? lt::Epilogue::relu_bias : lt::Epilogue::relu;
  }
  // Its GELU uses the hardware's tanh, which is good for 11 bits.
  if (kind == ActivationKind::gelu_tanh && is_16_bit_float(problem.out.dtype)) {
    return has_bias ? lt::Epilogue::gelu_bias : lt::Epilogue::gelu;
  }
  return std::nullopt;
}

/// Adds the scales, or returns false where cuBLASLt has no such product of FP8 or i8.
bool lower_scaled(const Problem& problem, Lowering& lowering) {
  const BlasForm& form = lowering.form;
  const auto is_aligned = [&](Slot slot) {
    return !problem[slot] || problem[slot].alignment == vector_bytes;
  };
  if (form.a.transpose != Transpose::yes || form.b.transpose != Transpose::no ||
      (form.a.leading | form.b.leading | form.k) % vector_bytes != 0 ||
      !std::ranges::all_of(all_slots, is_aligned) || integer_sums_may_overflow(problem)) {
    return false;
  }
  if (problem.a.dtype == DType::i8) return problem.out.dtype == DType::i32;
  // Its bias beside f32 would be bf16.
  lowering.has_bias_vector = lowering.has_bias_vector && problem.out.dtype != DType::f32;
  int vectors = 0;
  for (const std::size_t side : {0U, 1U}) {
    const Slot slot = (side == 0 ? form.a : form.b).slot == Slot::a ? Slot::c : Slot::d;
    if (!problem[slot]) continue;
    const std::int64_t stride = problem[slot].stride(slot == Slot::c ? -2 : -1);
    if (batch_stride(problem[slot]) != 0 || (stride != 0 && stride != 1)) return false;
    lowering.scales[side] = slot;
    vectors += static_cast<int>(stride);
  }
  lowering.has_vector_scales = vectors == 2 && problem.out.rank() == 2;
  return vectors == 0 || lowering.has_vector_scales;
}

std::optional<Lowering> lower(const Problem& problem) {
  const auto form = blas_form(problem);
  if (!form || problem.out.rank() > 3 || problem.formula.needs_own_scalars()) return std::nullopt;
  if (problem.out.rank() == 3 && problem.out.size(0) > int32_limit) return std::nullopt;
  Lowering lowering{.form = *form, .addend_leading = form->ldc};
  lowering.has_bias_vector = problem.bias && is_bias_vector(problem.bias, *form);
  if (problem.kind == Kind::scaled_matmul && !lower_scaled(problem, lowering)) return std::nullopt;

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
  const DType wide = accumulator_of(problem.out.dtype);
  lt::ComputeType compute =
      problem.precision == Precision::tf32 ? lt::ComputeType::f32_fast_tf32 : lt::ComputeType::f32;
  if (wide == DType::f64 || wide == DType::c128) compute = lt::ComputeType::f64;
  if (wide == DType::i32) compute = lt::ComputeType::i32;
  return {.compute = compute,
          .scale = data_type(wide),
          .op_a = operation_as<vendor::cublas::Operation>(lowering.form.a.transpose),
          .op_b = operation_as<vendor::cublas::Operation>(lowering.form.b.transpose),
          .epilogue = lowering.epilogue,
          .vector_scales = lowering.has_vector_scales};
}

void set_scales(lt::MatmulDescriptor& descriptor, const Lowering& lowering,
                const PerSlot<std::byte*>& data) {
  const auto set = [&](lt::Scaled operand, std::optional<Slot> slot, std::int64_t lines) {
    if (!slot) return;
    descriptor.set_scale(operand,
                         {reinterpret_cast<const float*>(data[*slot]),
                          static_cast<std::size_t>(lowering.has_vector_scales ? lines : 1)});
  };
  set(lt::Scaled::a, lowering.scales[0], lowering.form.m);
  set(lt::Scaled::b, lowering.scales[1], lowering.form.n);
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

/// All that the heuristic and the call share.
struct Descriptors {
  Descriptors(const Problem& problem, const Lowering& of)
      : lowering(of),
        settings(settings_for(problem, of)),
        plain(settings),
        layouts(layouts_for(problem, of)) {
    // The heuristic looks at whether there are scales, and does not read them.
    auto* const somewhere = reinterpret_cast<std::byte*>(vector_bytes);
    set_scales(plain, of, {.c = somewhere, .d = somewhere});
  }
  Lowering lowering;
  lt::MatmulDescriptor::Settings settings;
  lt::MatmulDescriptor plain;
  lt::Layouts layouts;
};

class CublasltMatmul final : public Plan {
 public:
  CublasltMatmul(std::string name, const lt::Handle& handle,
                 std::unique_ptr<const Descriptors> descriptors, const lt::Algorithm& algorithm)
      : Plan(std::move(name), algorithm.workspace_bytes),
        handle_(handle),
        descriptors_(std::move(descriptors)),
        algorithm_(algorithm) {}

  void run(Queue& queue, const Arguments& arguments) const override {
    const Lowering& lowering = descriptors_->lowering;
    if (!lowering.has_addresses()) return launch(queue, arguments, descriptors_->plain);
    lt::MatmulDescriptor::Storage storage;
    lt::MatmulDescriptor descriptor{descriptors_->settings, storage};
    if (lowering.has_bias_vector) {
      descriptor.set_bias({arguments.data.bias, descriptors_->layouts.d.bytes()});
    }
    set_scales(descriptor, lowering, arguments.data);
    launch(queue, arguments, descriptor);
  }

 private:
  void launch(Queue& queue, const Arguments& arguments,
              const lt::MatmulDescriptor& descriptor) const {
    const Lowering& lowering = descriptors_->lowering;
    const lt::Layouts& layouts = descriptors_->layouts;
    lt::matmul(handle_, descriptor, layouts, algorithm_,
               {arguments.alpha.value, lowering.addend == Slot::out ? arguments.beta.value : 1},
               {.a = {arguments.data[lowering.form.a.slot], layouts.a.bytes()},
                .b = {arguments.data[lowering.form.b.slot], layouts.b.bytes()},
                .c = {arguments.data[lowering.addend], layouts.c.bytes()},
                .d = {arguments.data.out, layouts.d.bytes()},
                .workspace = {arguments.workspace, workspace_bytes()}},
               CudaQueue::of(queue).current());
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

/// More than the heuristic has for most problems.
constexpr int most_variants = 32;

std::vector<lt::Algorithm> algorithms_for(const Problem& problem, const Descriptors& descriptors,
                                          const lt::Handle& handle, int count) {
  const Lowering& lowering = descriptors.lowering;
  using enum lt::Reduction;
  const bool is_first_of_fp8 = count == 1 && is_fp8(problem.a.dtype);
  const lt::Preference preference{
      {std::min(problem.workspace_limit,
                is_first_of_fp8 ? usual_fp8_workspace_bytes : most_workspace_bytes),
       {batch_alignment(problem[lowering.form.a.slot]),
        batch_alignment(problem[lowering.form.b.slot]), batch_alignment(problem[lowering.addend]),
        batch_alignment(problem.out)},
       is_16_bit_float(problem.out.dtype)
           ? vendor::Flags{compute_type}
           : vendor::Flags<lt::Reduction>{in_place, compute_type, output_type}}};
  return lt::heuristic(handle, descriptors.plain, descriptors.layouts, preference, count);
}

}  // namespace

bool cublaslt_fuses(const Problem& problem) { return lower(problem).has_value(); }

bool cublaslt_multiplies(const Problem& problem, const Planner& planner) {
  const auto square = [](DType dtype, const Dims& strides) {
    return Operand{true, dtype, false, vector_bytes, {64, 64}, strides};
  };
  Problem bare;
  bare.kind = Kind::scaled_matmul;
  bare.a = square(problem.a.dtype, {64, 1});
  bare.b = square(problem.b.dtype, {1, 64});
  bare.out = square(problem.a.dtype == DType::i8 ? DType::i32 : DType::f32, {64, 1});
  return static_cast<bool>(cublaslt_matmul(bare, Planner{planner.backend()}));
}

Offer cublaslt_matmul(const Problem& problem, const Planner& planner) {
  const auto lowering = lower(problem);
  if (!lowering) return refusal("cuBLASLt does not take this layout or epilogue");
  const lt::Handle& handle = CudaBackend::of(planner).shared<lt::Handle>();
  auto descriptors = std::make_unique<const Descriptors>(problem, *lowering);
  const std::string_view variant = planner.variant();
  auto algorithms =
      algorithms_for(problem, *descriptors, handle, variant.empty() ? 1 : most_variants);
  if (!variant.empty()) {
    std::erase_if(algorithms, [&](const lt::Algorithm& one) { return name_of(one) != variant; });
  }
  if (algorithms.empty()) return refusal("cuBLASLt offers no such algorithm");
  if (problem.formula.activation.kind() == ActivationKind::relu &&
      !relu_keeps_nan(algorithms.front().id())) {
    return refusal("the algorithm's ReLU may turn NaN into 0");
  }
  return offer<CublasltMatmul>(variant.empty() ? "cublaslt" : fmt::format("cublaslt:{}", variant),
                               handle, std::move(descriptors), algorithms.front());
}

std::vector<std::string> cublaslt_variants(const Problem& problem, const Planner& planner) {
  const auto lowering = lower(problem);
  if (!lowering) return {};
  const Descriptors descriptors{problem, *lowering};
  const lt::Handle& handle = CudaBackend::of(planner).shared<lt::Handle>();
  std::vector<std::string> names;
  for (const int count : {1, most_variants}) {
    for (const lt::Algorithm& algorithm : algorithms_for(problem, descriptors, handle, count)) {
      std::string name = name_of(algorithm);
      if (std::ranges::find(names, name) == names.end()) names.push_back(std::move(name));
    }
  }
  if (!names.empty()) names.erase(names.begin());
  return names;
}

}  // namespace gemmet::detail::cuda
