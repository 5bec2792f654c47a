#include "plan/errata.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "core/dtypes.hpp"
#include "core/integers.hpp"

namespace gemmet::detail {
namespace {

using enum VendorLibrary;

bool is_among(const VendorKernel& kernel, std::initializer_list<std::int64_t> numbers) {
  return std::ranges::find(numbers, kernel.number) != numbers.end();
}

bool is_fixed_by_backport(const Erratum& erratum, vendor::Version version) {
  return std::ranges::any_of(erratum.backports, [&](vendor::Version fix) {
    return version.major == fix.major && version.minor == fix.minor && version.patch >= fix.patch;
  });
}

// cuBLASLt

/// The family of TMA kernels for Hopper and Blackwell.
constexpr std::int64_t tma_algorithm = 66;
constexpr std::array<vendor::Version, 4> cublas_13_3_backports{
    {{12, 8, 5}, {12, 9, 2}, {13, 1, 1}, {13, 2, 2}}};

bool is_vector_product(const Problem& problem) {
  return problem.out.size(-2) == 1 || problem.out.size(-1) == 1;
}

bool drops_split_remainder(const VendorKernel& kernel, const Problem& problem) {
  const std::int64_t k = problem.a.size(-1);
  return kernel.number == tma_algorithm && kernel.splits > 1 && k % kernel.splits != 0 &&
         k / kernel.splits % kernel.stage_k == 0;
}

bool overflows_leading_dimension(const VendorKernel& kernel, const Problem& problem) {
  return kernel.number == tma_algorithm && std::ranges::any_of(all_slots, [&](Slot slot) {
           const Operand& matrix = problem[slot];
           if (!matrix) return false;
           // A lone row is passed with its length as the leading dimension.
           const std::int64_t leading =
               std::max({matrix.stride(-2), matrix.stride(-1), matrix.size(-2), matrix.size(-1)});
           return leading > int32_limit / bytes_of(matrix.dtype);
         });
}

bool may_add_in_memory(const VendorKernel& kernel, const Problem& problem) {
  return kernel.number == tma_algorithm && kernel.splits == 1 && kernel.adds_c &&
         !problem.formula.has_activation() && is_16_bit_float(problem.out.dtype);
}

bool has_gelu(const VendorKernel& /*kernel*/, const Problem& problem) {
  return problem.formula.activation.kind() == ActivationKind::gelu_tanh;
}

bool rounds_before_bias(const VendorKernel& kernel, const Problem& problem) {
  if (!kernel.adds_bias || !is_16_bit_float(problem.out.dtype) || kernel.number < 0) return false;
  // Only algorithms that were seen to round once are trusted.
  if (kernel.number == tma_algorithm) return false;
  if (has_gelu(kernel, problem) && !is_among(kernel, {20, 21, 23, 24})) return true;
  if (kernel.number == 14) return false;
  return kernel.splits > 1 || (kernel.adds_c && !is_among(kernel, {11, 13, 41, 42, 56}));
}

bool has_gelu_of_any_element(const VendorKernel& kernel, const Problem& problem) {
  return has_gelu(kernel, problem) && (kernel.adds_c || problem.kind == Kind::scaled_matmul);
}

bool shares_a_small_input(const VendorKernel& /*kernel*/, const Problem& problem) {
  constexpr double small_bytes = 1 << 20;
  return problem.out.rank() == 3 &&
         std::ranges::any_of(std::array{Slot::a, Slot::b}, [&](Slot slot) {
           const Operand& input = problem[slot];
           const std::int64_t elements = input.size(1) * input.size(2);
           return input.stride(0) < elements &&
                  static_cast<double>(elements * bytes_of(input.dtype)) < small_bytes;
         });
}

bool has_untrusted_relu(const VendorKernel& kernel, const Problem& problem) {
  return problem.formula.activation.kind() == ActivationKind::relu && kernel.number >= 0 &&
         !is_among(kernel, {10, 11, 12, 13, 14, 16, 22, 43, 55, 63, 66});
}

// cuDNN. A graph with an epilogue numbers its engines apart from a plain one.

bool is_engine(const VendorKernel& kernel, const Problem& problem, std::int64_t plain,
               std::int64_t fused) {
  return kernel.number == (problem.has_epilogue() ? fused : plain);
}

bool clamps_the_identity(const VendorKernel& kernel, const Problem& problem) {
  return is_engine(kernel, problem, 47, few_channel_engine) && !problem.formula.has_activation();
}

bool is_pointwise_engine(const VendorKernel& kernel, const Problem& problem) {
  return is_engine(kernel, problem, 58, 39);
}

bool splits_in_16_bits(const VendorKernel& kernel, const Problem& problem) {
  return is_pointwise_engine(kernel, problem) && is_16_bit_float(problem.out.dtype) &&
         problem.b.size(1) > most_unsplit_channels;
}

bool has_pointwise_epilogue(const VendorKernel& kernel, const Problem& problem) {
  return is_pointwise_engine(kernel, problem) && problem.has_epilogue() &&
         (is_16_bit_float(problem.out.dtype) || problem.formula.has_activation());
}

/// Seen with ragged filters, and assumed of every layout that the engines must copy.
bool rounds_terms_to_tf32(const VendorKernel& kernel, const Problem& problem) {
  constexpr std::int64_t per_vector = vector_bytes / sizeof(float);
  if (!is_among(kernel, {26, 29}) || !kernel.uses_tensor_cores || problem.a.dtype != DType::f32 ||
      !(problem.bias || problem.residual)) {
    return false;
  }
  return problem.out.stride(1) != 1 || problem.b.size(1) % per_vector != 0 ||
         problem.b.size(0) / problem.window.groups % per_vector != 0;
}

bool packs_groups(const VendorKernel& kernel, const Problem& problem) {
  return kernel.uses_tensor_cores && problem.window.groups > 1 &&
         problem.b.size(1) < least_unpacked_channels;
}

// oneDNN

bool name_has(const VendorKernel& kernel, std::string_view part) {
  return kernel.name.find(part) != std::string_view::npos;
}

bool has_activation(const VendorKernel& /*kernel*/, const Problem& problem) {
  return problem.formula.has_activation();
}

/// bf16 is multiplied in pairs of channels. An odd last one is paired with whatever lies next,
/// under a weight of 0.
bool leaves_a_channel_unpaired(const VendorKernel& /*kernel*/, const Problem& problem) {
  const std::int64_t groups = problem.window.groups;
  const bool is_depthwise = groups > 1 && problem.b.size(0) == groups && problem.b.size(1) == 1;
  return problem.a.dtype == DType::bf16 && problem.b.size(1) % 2 != 0 && !is_depthwise;
}

/// The same for a row of an AMX tile, which is 64 bytes. The depthwise kernels use no tiles.
bool leaves_an_amx_tile_unfilled(const VendorKernel& kernel, const Problem& problem) {
  return name_has(kernel, "amx") && !name_has(kernel, "_dw") &&
         problem.b.size(1) * bytes_of(problem.a.dtype) % 64 != 0;
}

/// The buffer for x is sized as if no stride passed the filter. The 1x1 kernels have no such
/// buffer.
bool overruns_amx_input_buffer(const VendorKernel& kernel, const Problem& problem) {
  if (!name_has(kernel, "amx") || name_has(kernel, "1x1")) return false;
  for (int dim = 2; dim < problem.b.rank(); ++dim) {
    if (problem.window.at(dim).stride > problem.b.size(dim)) return true;
  }
  return false;
}

// cuBLAS and OpenBLAS

bool inverts_a_diagonal(const VendorKernel& /*kernel*/, const Problem& problem) {
  return problem.kind == Kind::trsm && !problem.triangle.is_unit;
}

constexpr std::string_view seen_with_cublas = "seen on an H100 or H200 with cuBLAS 13.1";
constexpr std::string_view seen_with_cudnn = "seen on an H100 or H200 with cuDNN 9.14 or 9.19";
constexpr std::string_view pytorch_errata = "PyTorch's list of cuDNN errata";

constexpr std::array table{
    Erratum{.id = "cublas-trsm",
            .library = cublas,
            .applies = inverts_a_diagonal,
            .remedy = Remedy::redo,
            .effect = "multiplies by the diagonal's reciprocal, which may overflow or underflow",
            .source = seen_with_cublas},
    Erratum{.id = "cublaslt-split-k",
            .library = cublaslt,
            .versions = {{12, 6, 3}, {13, 8, 0}},
            .architectures = {90, 120},
            .applies = drops_split_remainder,
            .remedy = Remedy::other_split_count,
            .effect = "drops the last addends of a split sum",
            .source = "NVIDIA's 6580689, in the notes of CUDA 13.4 Update 1"},
    Erratum{.id = "cublaslt-leading-dimension",
            .library = cublaslt,
            .versions = {{12, 6, 3}, {13, 3, 0}},
            .backports = cublas_13_3_backports,
            .architectures = {90, 120},
            .applies = overflows_leading_dimension,
            .effect = "overflows on a leading dimension of 2^31 bytes",
            .source = "NVIDIA's CUB-9572, in the notes of CUDA 13.2"},
    Erratum{.id = "cublaslt-beta-one",
            .library = cublaslt,
            .applies = may_add_in_memory,
            .remedy = Remedy::device_scalars,
            .effect = "rounds the product before it adds it to C in place",
            .source = seen_with_cublas},
    Erratum{.id = "cublaslt-bias",
            .library = cublaslt,
            .applies = rounds_before_bias,
            .effect = "may round before it adds the bias",
            .source = seen_with_cublas},
    Erratum{.id = "cublaslt-relu",
            .library = cublaslt,
            .applies = has_untrusted_relu,
            .effect = "may turn NaN into 0 in its ReLU",
            .source = seen_with_cublas},
    Erratum{.id = "cublaslt-gelu",
            .library = cublaslt,
            .applies = has_gelu,
            .remedy = Remedy::redo,
            .effect = "gives NaN for the GELU of minus infinity",
            .source = seen_with_cublas},
    Erratum{.id = "cublaslt-gelu-addend",
            .library = cublaslt,
            .applies = has_gelu_of_any_element,
            .effect = "gives NaN for the GELU of minus infinity",
            .source = seen_with_cublas},
    Erratum{.id = "cublaslt-vector-bias",
            .library = cublaslt,
            .versions = {{}, {12, 8, 4}},
            .applies =
                [](const VendorKernel& kernel, const Problem& problem) {
                  return kernel.adds_bias && is_vector_product(problem);
                },
            .effect = "may be wrong with a bias when m or n is 1",
            .source = "NVIDIA's 5104822, in the notes of CUDA 12.8 Update 1"},
    Erratum{.id = "cublaslt-vector-offsets",
            .library = cublaslt,
            .versions = {{}, {12, 8, 4}},
            .applies =
                [](const VendorKernel&, const Problem& problem) {
                  return is_vector_product(problem) && exceeds_int32(problem);
                },
            .effect = "overflows past 2^31 elements when m or n is 1",
            .source = "NVIDIA's 5113092, in the notes of CUDA 12.8 Update 1"},
    Erratum{.id = "cublaslt-int8",
            .library = cublaslt,
            .versions = {{}, {13, 0, 2}},
            .applies = [](const VendorKernel&,
                          const Problem& problem) { return problem.a.dtype == DType::i8; },
            .effect = "may be wrong on i8",
            .source = "NVIDIA's CUB-8874, in the notes of CUDA 13.0 Update 1"},
    Erratum{.id = "cublaslt-mps",
            .library = cublaslt,
            .versions = {{12, 6, 3}, unfixed},
            .architectures = {90, 91},
            .applies =
                [](const VendorKernel& kernel, const Problem&) {
                  return kernel.number == tma_algorithm && kernel.outgrows_mps_share;
                },
            .effect = "may leave outputs unwritten under a limit of MPS",
            .source = "NVIDIA's 6862950, as sdcguard reports the notes of CUDA 13.4 Update 2"},
    Erratum{.id = "cublaslt-tensor-memory",
            .library = cublaslt,
            .versions = {{12, 8, 0}, {13, 3, 0}},
            .backports = cublas_13_3_backports,
            .architectures = {100, 120},
            .applies = [](const VendorKernel& kernel,
                          const Problem&) { return kernel.number == tma_algorithm; },
            .effect = "may be wrong beside another kernel that uses Tensor Memory",
            .source = "NVIDIA's 5807900, in the notes of CUDA 13.2"},
    Erratum{.id = "cublaslt-shared-batch",
            .library = cublaslt,
            .versions = {{13, 1, 0}, {13, 6, 1}},
            .architectures = {120, 130},
            .applies = shares_a_small_input,
            .effect = "reads out of bounds when a batch shares a small input",
            .source = "NVIDIA's 6040940, in the notes of cuBLAS 13.6.1"},
    Erratum{.id = "cublaslt-long-vector",
            .library = cublaslt,
            .versions = {{13, 6, 0}, {13, 6, 1}},
            .architectures = {120, 130},
            .applies =
                [](const VendorKernel& kernel, const Problem& problem) {
                  return kernel.adds_c && is_vector_product(problem) &&
                         problem.out.size(-2) * problem.out.size(-1) > 3'145'680;
                },
            .effect = "is wrong with beta on a very long vector",
            .source = "NVIDIA's CUB-10445, in the notes of cuBLAS 13.6.1"},

    Erratum{.id = "cudnn-groups",
            .library = cudnn,
            .applies = packs_groups,
            .effect = "may hand a NaN to other groups",
            .source = seen_with_cudnn},
    Erratum{.id = "cudnn-minus-infinity",
            .library = cudnn,
            .applies = clamps_the_identity,
            .effect = "turns minus infinity into 0",
            .source = seen_with_cudnn},
    Erratum{.id = "cudnn-split-k",
            .library = cudnn,
            .applies = splits_in_16_bits,
            .effect = "keeps the parts of a long sum in 16 bits",
            .source = seen_with_cudnn},
    Erratum{.id = "cudnn-pointwise-epilogue",
            .library = cudnn,
            .applies = has_pointwise_epilogue,
            .effect = "may round before it adds the bias, or turn NaN into 0 in its ReLU",
            .source = seen_with_cudnn},
    Erratum{.id = "cudnn-tf32-bias",
            .library = cudnn,
            .applies = rounds_terms_to_tf32,
            .effect = "rounds the bias to TF32",
            .source = seen_with_cudnn},
    Erratum{.id = "cudnn-engine-23",
            .library = cudnn,
            .versions = {{9, 8, 0}, {9, 15, 0}},
            .applies =
                [](const VendorKernel& kernel, const Problem& problem) {
                  return kernel.number == 23 && !problem.has_epilogue();
                },
            .effect = "is wrong on large 3-D images",
            .source = pytorch_errata},
    Erratum{.id = "cudnn-engine-5",
            .library = cudnn,
            .versions = {{9, 23, 1}, {9, 24, 0}},
            .architectures = {80, 90},
            .applies =
                [](const VendorKernel& kernel, const Problem& problem) {
                  return kernel.number == 5 && !problem.has_epilogue();
                },
            .effect = "gives other results from run to run",
            .source = pytorch_errata},
    Erratum{.id = "cudnn-engine-58",
            .library = cudnn,
            .versions = {{9, 23, 0}, unfixed},
            .architectures = {120, 130},
            .applies = is_pointwise_engine,
            .effect = "may make an illegal access",
            .source = pytorch_errata},

    Erratum{.id = "onednn-activation",
            .library = onednn,
            .applies = has_activation,
            .effect = "turns NaN into 0 in its activation",
            .source = "seen with oneDNN 2.6"},
    Erratum{.id = "onednn-amx-stride",
            .library = onednn,
            .versions = {{}, {3, 14}},
            .applies = overruns_amx_input_buffer,
            .effect = "overruns a buffer when a stride passes the filter",
            .source = "oneDNN's pull request 5494; seen with oneDNN 2.6"},
    Erratum{.id = "onednn-amx-channels",
            .library = onednn,
            .applies = leaves_an_amx_tile_unfilled,
            .remedy = Remedy::redo,
            .effect = "spreads NaN when the channels do not fill an AMX tile",
            .source = "oneDNN's issue 5717; seen with oneDNN 2.6 and 3.13"},
    Erratum{.id = "onednn-odd-channels",
            .library = onednn,
            .applies = leaves_a_channel_unpaired,
            .remedy = Remedy::redo,
            .effect = "spreads NaN when a group has an odd number of channels",
            .source = "seen with oneDNN 2.6 on a processor with AVX-512"},
    Erratum{.id = "openblas-trsm",
            .library = openblas,
            .applies = inverts_a_diagonal,
            .remedy = Remedy::redo,
            .effect = "multiplies by the diagonal's reciprocal, which may overflow or underflow",
            .source = "seen with OpenBLAS 0.3.21"},
};

}  // namespace

std::span<const Erratum> errata() { return table; }

const Erratum* find_erratum(const VendorKernel& kernel, const Problem& problem, Remedy remedy) {
  const auto* const found = std::ranges::find_if(table, [&](const Erratum& erratum) {
    return erratum.library == kernel.library && erratum.remedy == remedy &&
           erratum.versions.holds(kernel.version) &&
           !is_fixed_by_backport(erratum, kernel.version) &&
           erratum.architectures.holds(kernel.architecture) && erratum.applies(kernel, problem);
  });
  return found != table.end() ? found : nullptr;
}

std::string to_text(const Erratum& erratum) {
  return fmt::format("the kernel {} ({})", erratum.effect, erratum.id);
}

}  // namespace gemmet::detail
