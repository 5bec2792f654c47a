#pragma once

// The ways that an NVIDIA GPU runs a problem. Each is in the file of its name.

#include <gemmet/vendor/cublas_terms.hpp>
#include <span>

#include "plan/blas_form.hpp"
#include "plan/planner.hpp"
#include "vendor/library.hpp"

namespace gemmet::detail::cuda {

std::span<const Candidate> candidate_table();

/// Copies within a dtype, fills, activations and epilogues, by gemmet's kernels.
Offer elementwise(const Problem& problem, const Planner& planner);
/// A copy of contiguous elements by the driver, which any card can do.
Offer contiguous_copy(const Problem& problem, const Planner& planner);

/// The commonest element-wise work, when it is aligned.
Offer flat_move(const Problem& problem, const Planner& planner);
Offer flat_activation(const Problem& problem, const Planner& planner);
Offer realign(const Problem& problem, const Planner& planner);
Offer transpose_squares(const Problem& problem, const Planner& planner);
bool squares_pay(const Problem& problem, const DeviceTraits& device);

/// Copies between dtypes: transposing, along out's lines, or one element of any dtype at a time.
Offer convert_tiles(const Problem& problem, const Planner& planner);
Offer convert_lines(const Problem& problem, const Planner& planner);
Offer convert_elements(const Problem& problem, const Planner& planner);
/// The transposition converts, or is one that the element-wise kernel's square tiles do not suit.
bool shaped_tiles_pay(const Problem& problem, const DeviceTraits& device);

/// Pooling: of whole images, of channels-last images, of dense planes, and of anything.
Offer global_pooling(const Problem& problem, const Planner& planner);
Offer channel_pooling(const Problem& problem, const Planner& planner);
Offer plane_pooling(const Problem& problem, const Planner& planner);
Offer any_pooling(const Problem& problem, const Planner& planner);
/// A window is too much for one thread, or for shared memory to hand out.
bool sharing_windows_pays(const Problem& problem, const DeviceTraits& device);

/// Softmax and the row norms.
Offer contiguous_rows(const Problem& problem, const Planner& planner);
Offer staged_rows(const Problem& problem, const Planner& planner);
/// The rows are not contiguous, or are too short to be mostly whole vectors.
bool staging_rows_pays(const Problem& problem, const DeviceTraits& device);
Offer any_rows(const Problem& problem, const Planner& planner);
Offer batch_norm(const Problem& problem, const Planner& planner);

/// A product on one of the algorithms that cuBLASLt's heuristic offers: by default, the first.
Offer cublaslt_matmul(const Problem& problem, const Planner& planner);
std::vector<std::string> cublaslt_variants(const Problem& problem, const Planner& planner);
bool cublaslt_fuses(const Problem& problem);
/// The second half of a plan whose vendor's GELU turns minus infinity into NaN.
Offer redo_nan(const Problem& problem, const Planner& planner);
/// Whether the card has a bare product of these FP8 or i8 dtypes.
bool cublaslt_multiplies(const Problem& problem, const Planner& planner);

/// A product on Hopper's tensor cores into any layout, with any epilogue. It takes 16-bit and 8-bit
/// inputs, and f32 as thirds.
Offer hopper_matmul(const Problem& problem, const Planner& planner);
std::vector<std::string> hopper_variants(const Problem& problem, const Planner& planner);

/// Up to 8 rows by a 16-bit matrix, with any epilogue. Variants are how many warps share a sum.
Offer few_rows(const Problem& problem, const Planner& planner);
std::vector<std::string> few_rows_variants(const Problem& problem, const Planner& planner);

/// FP8 and i8: by way of cuBLASLt's bare product, by way of f16, and a thread an output.
Offer unfuse_scaled(const Problem& problem, const Planner& planner);
Offer widen_scaled(const Problem& problem, const Planner& planner);
Offer scaled_loops(const Problem& problem, const Planner& planner);
bool integer_sums_may_overflow(const Problem& problem);

/// A product with one term in each sum, such as ger's, and any epilogue.
Offer outer_product(const Problem& problem, const Planner& planner);

/// A convolution on one of cuDNN's precompiled engines that keep gemmet's rules.
Offer cudnn_conv(const Problem& problem, const Planner& planner);
std::vector<std::string> cudnn_variants(const Problem& problem, const Planner& planner);
/// Only its engine for few channels, and only for a thin, ragged layer.
Offer cudnn_few_channels(const Problem& problem, const Planner& planner);
/// The same with engines that cuDNN compiles on the spot, which can take a second.
Offer cudnn_compiled_conv(const Problem& problem, const Planner& planner);
std::vector<std::string> cudnn_compiled_variants(const Problem& problem, const Planner& planner);
bool cudnn_fuses(const Problem& problem);
vendor::LibraryStatus cudnn_status();

/// A 16-bit convolution whose window is folded into its few channels on the way to tensor cores.
Offer folded_conv(const Problem& problem, const Planner& planner);
bool folded_conv_fuses(const Problem& problem);
/// Whether the kernel takes the problem, leaving its epilogue aside.
bool folded_conv_fits(const Problem& problem);

/// One filter a channel, over channels-last images, with any epilogue.
Offer depthwise_conv(const Problem& problem, const Planner& planner);
bool is_depthwise(const Problem& problem);

/// Thin 16-bit groups on tensor cores, one at a time, over channels-last images, with any epilogue.
Offer grouped_conv(const Problem& problem, const Planner& planner);
/// Whether that kernel takes the problem, leaving its layouts aside.
bool grouped_conv_fits(const Problem& problem);
/// Thin 16-bit groups, depthwise ones too, on CUDA cores, with any window, strides and epilogue.
Offer direct_conv(const Problem& problem, const Planner& planner);

/// Level 1, by gemmet's kernels.
Offer vectors(const Problem& problem, const Planner& planner);
/// Level 1 but for iamax, for a card that has none of those kernels.
Offer cublas_vectors(const Problem& problem, const Planner& planner);
/// syrk and trsm.
Offer cublas_triangular(const Problem& problem, const Planner& planner);
/// trsm by division, in any layout and with no scratch.
Offer substitution(const Problem& problem, const Planner& planner);
Offer copy_triangle(const Problem& problem, const Planner& planner);

/// Any product or convolution, a thread an output, with no vendor and no scratch.
Offer loops(const Problem& problem, const Planner& planner);

}  // namespace gemmet::detail::cuda
