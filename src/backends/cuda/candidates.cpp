#include "backends/cuda/candidates.hpp"

#include <array>

#include "backends/cuda/rules.hpp"
#include "rewrites/conv_as_matmul.hpp"
#include "rewrites/split.hpp"
#include "rewrites/stage_conv.hpp"
#include "rewrites/stage_matmul.hpp"
#include "rewrites/stage_triangular.hpp"
#include "rewrites/unfuse.hpp"

namespace gemmet::detail::cuda {
namespace {

template <Fuses VendorFuses>
Offer unfuse_for(const Problem& problem, const Planner& planner) {
  return unfuse(problem, planner, VendorFuses);
}

/// For a row that pays only if its pass needs no scratch.
template <Fuses KernelFuses>
Offer unfuse_in_place(const Problem& problem, const Planner& planner) {
  if (!unfuses_in_place(problem, KernelFuses)) return refusal("more than a pass is missing");
  return unfuse(problem, planner, KernelFuses);
}

bool is_bare(const Problem& problem) { return !problem.has_epilogue(); }

bool has_many_batches(const Problem& problem, const DeviceTraits& /*device*/) {
  return problem.out.rank() > 3;
}

bool has_several_channels(const Problem& problem, const DeviceTraits& /*device*/) {
  return problem.a.size(1) > 1;
}

double seconds_for_loops(const Problem& problem) { return operation_count(problem) / 1e10; }
double seconds_to_compile(const Problem& /*problem*/) { return 2; }

constexpr std::array table{
    Candidate{Kind::copy, "flat", always, flat_move},
    Candidate{Kind::copy, "realign", always, realign},
    Candidate{Kind::copy, "squares", squares_pay, transpose_squares},
    Candidate{Kind::copy, "convert_tiles", shaped_tiles_pay, convert_tiles},
    Candidate{Kind::copy, "elementwise", always, elementwise},
    Candidate{Kind::copy, "convert_lines", always, convert_lines},
    Candidate{Kind::copy, "convert_elements", always, convert_elements},
    Candidate{Kind::copy, "contiguous", way_back, contiguous_copy},
    Candidate{Kind::fill, "flat", always, flat_move},
    Candidate{Kind::fill, "elementwise", always, elementwise},
    Candidate{Kind::epilogue, "elementwise", always, elementwise},

    Candidate{Kind::matmul, "outer_product", outer_product_pays, outer_product},
    Candidate{Kind::matmul, "few_rows", few_rows_pay, few_rows, few_rows_variants},
    Candidate{Kind::matmul, "split_batch", splitting_batch_pays, split_batch},
    Candidate{Kind::matmul, "hopper", hopper_pays, hopper_matmul, hopper_variants},
    Candidate{Kind::matmul, "pad", padding_pays, pad_matmul},
    Candidate{Kind::matmul, "stage", matmul_needs_staging, stage_matmul},
    Candidate{Kind::matmul, "cublaslt", always, cublaslt_matmul, cublaslt_variants},
    Candidate{Kind::matmul, "unfuse", always, unfuse_for<cublaslt_fuses>},
    Candidate{Kind::matmul, "split_huge", always, split_huge},
    Candidate{Kind::matmul, "loops", way_back, loops, nullptr, seconds_for_loops},

    Candidate{Kind::scaled_matmul, "cublaslt", scaled_cublaslt_pays, cublaslt_matmul,
              cublaslt_variants},
    Candidate{Kind::scaled_matmul, "hopper", always, hopper_matmul, hopper_variants},
    Candidate{Kind::scaled_matmul, "split_batch", has_many_batches, split_batch},
    Candidate{Kind::scaled_matmul, "unfuse", way_back, unfuse_scaled},
    Candidate{Kind::scaled_matmul, "widen", way_back, widen_scaled},
    Candidate{Kind::scaled_matmul, "loops", way_back, scaled_loops, nullptr, seconds_for_loops},

    Candidate{Kind::conv, "split_huge", is_huge, split_huge},
    Candidate{Kind::conv, "depthwise", own_depthwise_pays, depthwise_conv},
    Candidate{Kind::conv, "grouped", always, grouped_conv},
    Candidate{Kind::conv, "direct", direct_conv_pays, direct_conv},
    Candidate{Kind::conv, "unfuse_depthwise", unfusing_pays, unfuse_in_place<is_bare>},
    Candidate{Kind::conv, "cudnn_few_channels", has_several_channels, cudnn_few_channels},
    Candidate{Kind::conv, "folded", folding_pays, folded_conv},
    Candidate{Kind::conv, "unfuse_folded", folding_pays, unfuse_in_place<folded_conv_fuses>},
    Candidate{Kind::conv, "as_matmul", matmul_pays, conv_as_matmul},
    Candidate{Kind::conv, "pad_channels", padding_channels_pays, pad_channels},
    Candidate{Kind::conv, "cudnn", always, cudnn_conv, cudnn_variants},
    Candidate{Kind::conv, "stage", always, stage_conv},
    Candidate{Kind::conv, "unfuse", always, unfuse_for<cudnn_fuses>},
    Candidate{Kind::conv, "pad_image", always, pad_image},
    Candidate{Kind::conv, "cudnn_compiled", always, cudnn_compiled_conv, cudnn_compiled_variants,
              seconds_to_compile},
    Candidate{Kind::conv, "loops", way_back, loops, nullptr, seconds_for_loops},

    Candidate{Kind::vector, "vectors", always, vectors},
    Candidate{Kind::vector, "cublas", way_back, cublas_vectors},
    Candidate{Kind::syrk, "cublas", always, cublas_triangular},
    Candidate{Kind::syrk, "stage", always, stage_triangular},
    Candidate{Kind::trsm, "cublas", always, cublas_triangular},
    Candidate{Kind::trsm, "stage", always, stage_triangular},
    Candidate{Kind::trsm, "substitution", way_back, substitution},
    Candidate{Kind::copy_triangle, "loops", always, copy_triangle},

    Candidate{Kind::activate, "flat", always, flat_activation},
    Candidate{Kind::activate, "elementwise", always, elementwise},
    Candidate{Kind::max_pool, "global", sharing_windows_pays, global_pooling},
    Candidate{Kind::max_pool, "channel_vectors", always, channel_pooling},
    Candidate{Kind::max_pool, "planes", always, plane_pooling},
    Candidate{Kind::max_pool, "any_windows", always, any_pooling},
    Candidate{Kind::avg_pool, "global", sharing_windows_pays, global_pooling},
    Candidate{Kind::avg_pool, "channel_vectors", always, channel_pooling},
    Candidate{Kind::avg_pool, "planes", always, plane_pooling},
    Candidate{Kind::avg_pool, "any_windows", always, any_pooling},
    Candidate{Kind::softmax, "staged_rows", staging_rows_pays, staged_rows},
    Candidate{Kind::softmax, "contiguous_rows", always, contiguous_rows},
    Candidate{Kind::softmax, "any_rows", always, any_rows},
    Candidate{Kind::log_softmax, "staged_rows", staging_rows_pays, staged_rows},
    Candidate{Kind::log_softmax, "contiguous_rows", always, contiguous_rows},
    Candidate{Kind::log_softmax, "any_rows", always, any_rows},
    Candidate{Kind::layer_norm, "staged_rows", staging_rows_pays, staged_rows},
    Candidate{Kind::layer_norm, "contiguous_rows", always, contiguous_rows},
    Candidate{Kind::layer_norm, "any_rows", always, any_rows},
    Candidate{Kind::rms_norm, "staged_rows", staging_rows_pays, staged_rows},
    Candidate{Kind::rms_norm, "contiguous_rows", always, contiguous_rows},
    Candidate{Kind::rms_norm, "any_rows", always, any_rows},
    Candidate{Kind::batch_norm, "channels", always, batch_norm},
};

}  // namespace

std::span<const Candidate> candidate_table() { return table; }

}  // namespace gemmet::detail::cuda
