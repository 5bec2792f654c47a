#include "backends/common/errata.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "backends/common/errata_conditions.hpp"

namespace gemmet::detail {
namespace {

using enum VendorLibrary;
using namespace errata_conditions;

template <class P>
bool evaluate(bool (*condition)(const VendorKernel&, const P&), const VendorKernel& kernel,
              const Problem& problem) {
  const P* const typed = problem.as<P>();
  return typed != nullptr && condition(kernel, *typed);
}

/// A condition on one family's problems. It is false for every other family.
template <auto Condition>
bool when(const VendorKernel& kernel, const Problem& problem) {
  return evaluate(Condition, kernel, problem);
}

bool is_fixed_by_backport(const Erratum& erratum, vendor::Version version) {
  return std::ranges::any_of(erratum.backports, [&](vendor::Version fix) {
    return version.major == fix.major && version.minor == fix.minor && version.patch >= fix.patch;
  });
}

constexpr std::array<vendor::Version, 4> cublas_13_3_backports{
    {{12, 8, 5}, {12, 9, 2}, {13, 1, 1}, {13, 2, 2}}};

constexpr std::string_view seen_with_cublas = "seen on an H100 or H200 with cuBLAS 13.1";
constexpr std::string_view seen_with_cudnn = "seen on an H100 or H200 with cuDNN 9.14 or 9.19";
constexpr std::string_view pytorch_errata = "PyTorch's list of cuDNN errata";

constexpr std::array table{
    Erratum{.id = "cublas-trsm",
            .library = cublas,
            .applies = when<inverts_a_diagonal>,
            .remedy = Remedy::redo,
            .effect = "multiplies by the diagonal's reciprocal, which may overflow or underflow",
            .source = seen_with_cublas},
    Erratum{.id = "cublaslt-split-k",
            .library = cublaslt,
            .versions = {{12, 6, 3}, {13, 8, 0}},
            .architectures = {90, 120},
            .applies = when<drops_split_remainder>,
            .remedy = Remedy::other_split_count,
            .effect = "drops the last addends of a split sum",
            .source = "NVIDIA's 6580689, in the notes of CUDA 13.4 Update 1"},
    Erratum{.id = "cublaslt-leading-dimension",
            .library = cublaslt,
            .versions = {{12, 6, 3}, {13, 3, 0}},
            .backports = cublas_13_3_backports,
            .architectures = {90, 120},
            .applies = when<overflows_leading_dimension>,
            .effect = "overflows on a leading dimension of 2^31 bytes",
            .source = "NVIDIA's CUB-9572, in the notes of CUDA 13.2"},
    Erratum{.id = "cublaslt-beta-one",
            .library = cublaslt,
            .applies = when<may_add_in_memory>,
            .remedy = Remedy::device_scalars,
            .effect = "rounds the product before it adds it to C in place",
            .source = seen_with_cublas},
    Erratum{.id = "cublaslt-bias",
            .library = cublaslt,
            .applies = when<rounds_before_bias>,
            .effect = "may round before it adds the bias",
            .source = seen_with_cublas},
    Erratum{.id = "cublaslt-relu",
            .library = cublaslt,
            .applies = when<has_untrusted_relu>,
            .effect = "may turn NaN into 0 in its ReLU",
            .source = seen_with_cublas},
    Erratum{.id = "cublaslt-gelu",
            .library = cublaslt,
            .applies = when<has_gelu>,
            .remedy = Remedy::redo,
            .effect = "gives NaN for the GELU of minus infinity",
            .source = seen_with_cublas},
    Erratum{.id = "cublaslt-gelu-addend",
            .library = cublaslt,
            .applies = when<has_gelu_of_any_element>,
            .effect = "gives NaN for the GELU of minus infinity",
            .source = seen_with_cublas},
    Erratum{.id = "cublaslt-vector-bias",
            .library = cublaslt,
            .versions = {{}, {12, 8, 4}},
            .applies = when<biases_a_gemv>,
            .effect = "may be wrong with a bias when m or n is 1",
            .source = "NVIDIA's 5104822, in the notes of CUDA 12.8 Update 1"},
    Erratum{.id = "cublaslt-vector-offsets",
            .library = cublaslt,
            .versions = {{}, {12, 8, 4}},
            .applies = when<is_huge_gemv>,
            .effect = "overflows past 2^31 elements when m or n is 1",
            .source = "NVIDIA's 5113092, in the notes of CUDA 12.8 Update 1"},
    Erratum{.id = "cublaslt-int8",
            .library = cublaslt,
            .versions = {{}, {13, 0, 2}},
            .applies = when<has_i8_inputs>,
            .effect = "may be wrong on i8",
            .source = "NVIDIA's CUB-8874, in the notes of CUDA 13.0 Update 1"},
    Erratum{.id = "cublaslt-mps",
            .library = cublaslt,
            .versions = {{12, 6, 3}, unfixed},
            .architectures = {90, 91},
            .applies = when<outgrows_mps_share>,
            .effect = "may leave outputs unwritten under a limit of MPS",
            .source = "NVIDIA's 6862950, as sdcguard reports the notes of CUDA 13.4 Update 2"},
    Erratum{.id = "cublaslt-tensor-memory",
            .library = cublaslt,
            .versions = {{12, 8, 0}, {13, 3, 0}},
            .backports = cublas_13_3_backports,
            .architectures = {100, 120},
            .applies = when<uses_tma>,
            .effect = "may be wrong beside another kernel that uses Tensor Memory",
            .source = "NVIDIA's 5807900, in the notes of CUDA 13.2"},
    Erratum{.id = "cublaslt-shared-batch",
            .library = cublaslt,
            .versions = {{13, 1, 0}, {13, 6, 1}},
            .architectures = {120, 130},
            .applies = when<shares_a_small_input>,
            .effect = "reads out of bounds when a batch shares a small input",
            .source = "NVIDIA's 6040940, in the notes of cuBLAS 13.6.1"},
    Erratum{.id = "cublaslt-long-vector",
            .library = cublaslt,
            .versions = {{13, 6, 0}, {13, 6, 1}},
            .architectures = {120, 130},
            .applies = when<adds_to_a_long_gemv>,
            .effect = "is wrong with beta on a very long vector",
            .source = "NVIDIA's CUB-10445, in the notes of cuBLAS 13.6.1"},

    Erratum{.id = "cudnn-groups",
            .library = cudnn,
            .applies = when<packs_groups>,
            .effect = "may hand a NaN to other groups",
            .source = seen_with_cudnn},
    Erratum{.id = "cudnn-minus-infinity",
            .library = cudnn,
            .applies = when<clamps_the_identity>,
            .effect = "turns minus infinity into 0",
            .source = seen_with_cudnn},
    Erratum{.id = "cudnn-split-k",
            .library = cudnn,
            .applies = when<splits_in_16_bits>,
            .effect = "keeps the parts of a long sum in 16 bits",
            .source = seen_with_cudnn},
    Erratum{.id = "cudnn-pointwise-epilogue",
            .library = cudnn,
            .applies = when<has_pointwise_epilogue>,
            .effect = "may round before it adds the bias, or turn NaN into 0 in its ReLU",
            .source = seen_with_cudnn},
    Erratum{.id = "cudnn-tf32-bias",
            .library = cudnn,
            .applies = when<rounds_addends_to_tf32>,
            .effect = "rounds the bias to TF32",
            .source = seen_with_cudnn},
    Erratum{.id = "cudnn-dgrad-groups",
            .library = cudnn,
            .applies = when<packs_dgrad_groups>,
            .effect = "may hand a NaN to other groups",
            .source = seen_with_cudnn},
    Erratum{.id = "cudnn-dgrad-16-bits",
            .library = cudnn,
            .applies = when<sums_dgrad_in_16_bits>,
            .effect = "rounds partial sums to 16 bits",
            .source = seen_with_cudnn},
    Erratum{.id = "cudnn-dgrad-stride",
            .library = cudnn,
            .applies = when<spoils_unreached_pixels>,
            .effect = "may put NaN in pixels that no tap reaches",
            .source = seen_with_cudnn},
    Erratum{.id = "cudnn-dgrad-phases",
            .library = cudnn,
            .applies = when<has_empty_phases>,
            .effect = "may end the process with a division by zero",
            .source = seen_with_cudnn},
    Erratum{.id = "cudnn-wgrad-groups",
            .library = cudnn,
            .applies = when<packs_wgrad_groups>,
            .effect = "may write past the end of dw",
            .source = seen_with_cudnn},
    Erratum{.id = "cudnn-wgrad-padding",
            .library = cudnn,
            .applies = when<has_uneven_padding>,
            .effect = "may be wrong with uneven padding",
            .source = seen_with_cudnn},
    Erratum{.id = "cudnn-wgrad-16-bits",
            .library = cudnn,
            .applies = when<sums_wgrad_in_16_bits>,
            .effect = "rounds partial sums to 16 bits",
            .source = seen_with_cudnn},
    Erratum{.id = "cudnn-wgrad-inexact",
            .library = cudnn,
            .applies = when<is_inexact_wgrad>,
            .effect = "is inexact on small integers, with no numerical note",
            .source = seen_with_cudnn},
    Erratum{.id = "cudnn-attention-groups",
            .library = cudnn,
            .applies = when<sums_heads_of_a_group>,
            .effect = "rounds each query head's dk and dv to 16 bits before it sums them",
            .source = seen_with_cudnn},
    Erratum{.id = "cudnn-attention-overread",
            .library = cudnn,
            .applies = when<has_ragged_queries>,
            .effect = "reads past the end of logsumexp",
            .source = seen_with_cudnn},
    Erratum{.id = "cudnn-engine-23",
            .library = cudnn,
            .versions = {{9, 8, 0}, {9, 15, 0}},
            .applies = when<is_plain_engine<23>>,
            .effect = "is wrong on large 3-D images",
            .source = pytorch_errata},
    Erratum{.id = "cudnn-engine-5",
            .library = cudnn,
            .versions = {{9, 23, 1}, {9, 24, 0}},
            .architectures = {80, 90},
            .applies = when<is_plain_engine<5>>,
            .effect = "gives other results from run to run",
            .source = pytorch_errata},
    Erratum{.id = "cudnn-engine-58",
            .library = cudnn,
            .versions = {{9, 23, 0}, unfixed},
            .architectures = {120, 130},
            .applies = when<is_pointwise_engine>,
            .effect = "may make an illegal access",
            .source = pytorch_errata},

    Erratum{.id = "onednn-activation",
            .library = onednn,
            .applies = when<has_activation>,
            .effect = "turns NaN into 0 in its activation",
            .source = "seen with oneDNN 2.6"},
    Erratum{.id = "onednn-amx-stride",
            .library = onednn,
            .versions = {{}, {3, 14}},
            .applies = when<overruns_amx_input_buffer>,
            .effect = "overruns a buffer when a stride passes the filter",
            .source = "oneDNN's pull request 5494; seen with oneDNN 2.6"},
    Erratum{.id = "onednn-amx-channels",
            .library = onednn,
            .applies = when<leaves_an_amx_tile_unfilled>,
            .remedy = Remedy::redo,
            .effect = "spreads NaN when the channels do not fill an AMX tile",
            .source = "oneDNN's issue 5717; seen with oneDNN 2.6 and 3.13"},
    Erratum{.id = "onednn-odd-channels",
            .library = onednn,
            .applies = when<leaves_a_channel_unpaired>,
            .remedy = Remedy::redo,
            .effect = "spreads NaN when a group has an odd number of channels",
            .source = "seen with oneDNN 2.6 on a processor with AVX-512"},
    Erratum{.id = "onednn-matmul-k",
            .library = onednn,
            .applies = when<reads_past_k>,
            .effect = "may spread NaN when k does not fill a pair or an AMX tile",
            .source = "assumed from its convolutions, which share the kernels"},
    Erratum{.id = "onednn-int8",
            .library = onednn,
            .applies = when<saturates_i8_pairs>,
            .effect = "saturates sums of two i8 products to 16 bits",
            .source = "seen with oneDNN 2.6 on a processor with AVX2"},
    Erratum{.id = "openblas-trsm",
            .library = openblas,
            .applies = when<inverts_a_diagonal>,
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
