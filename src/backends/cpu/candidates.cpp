#include "backends/cpu/candidates.hpp"

#include <array>

#include "core/dtypes.hpp"
#include "rewrites/conv_as_matmul.hpp"
#include "rewrites/stage_triangular.hpp"
#include "rewrites/unfuse.hpp"
#include "vendor/onednn.hpp"

namespace gemmet::detail::cpu {
namespace {

bool suits_blas(const Problem& problem, const DeviceTraits& /*device*/) {
  return blas_takes(problem);
}

bool suits_blas_and_a_pass(const Problem& problem, const DeviceTraits& /*device*/) {
  return unfuses_in_place(problem, blas_takes);
}

Offer blas_matmul_unfused(const Problem& problem, const Planner& planner) {
  if (!unfuses_in_place(problem, blas_takes)) return refusal("OpenBLAS cannot write to out");
  return unfuse(problem, planner, blas_takes);
}

bool suits_onednn(const Problem& problem, const DeviceTraits& /*device*/) {
  return problem.a.dtype != DType::f64 && vendor::onednn::is_present();
}

bool suits_matmul(const Problem& problem, const DeviceTraits& /*device*/) {
  return is_pointwise(problem) && problem.window.groups == 1;
}

/// With so few filters in a group, unfolding a window costs more than multiplying it.
bool has_thin_groups(const Problem& problem, const DeviceTraits& /*device*/) {
  return problem.b.size(0) / problem.window.groups <= 2;
}

bool has_channels_last(const Problem& problem, const DeviceTraits& /*device*/) {
  return problem.a.stride(1) == 1 && problem.a.size(1) >= 4;
}

bool has_many_short_rows(const Problem& problem, const DeviceTraits& /*device*/) {
  return problem.a.size(1) >= 8 && problem.out.size(-1) <= 20;
}

bool has_short_or_strided_rows(const Problem& problem, const DeviceTraits& /*device*/) {
  const Operand& x = problem.a;
  return x.rank() >= 2 && x.size(-2) >= 16 && (x.size(-1) <= 48 || x.stride(-2) == 1);
}

double seconds_for_loops(const Problem& problem) { return operation_count(problem) / 1e9; }

constexpr std::array table{
    Candidate{Kind::copy, "transposing", always, transposing_copy},
    Candidate{Kind::copy, "elementwise", always, elementwise},
    Candidate{Kind::fill, "elementwise", always, elementwise},
    Candidate{Kind::epilogue, "elementwise", always, elementwise},

    Candidate{Kind::matmul, "outer_product", always, outer_product},
    Candidate{Kind::matmul, "openblas", suits_blas, blas_matmul},
    Candidate{Kind::matmul, "unfuse", suits_blas_and_a_pass, blas_matmul_unfused},
    Candidate{Kind::matmul, "tiles", always, tiled_matmul},
    Candidate{Kind::matmul, "loops", way_back, loops, nullptr, seconds_for_loops},
    Candidate{Kind::scaled_matmul, "tiles", always, tiled_matmul},
    Candidate{Kind::scaled_matmul, "loops", way_back, loops, nullptr, seconds_for_loops},

    Candidate{Kind::conv, "onednn", suits_onednn, onednn_conv},
    Candidate{Kind::conv, "unfuse", suits_onednn, onednn_conv_unfused},
    Candidate{Kind::conv, "as_matmul", suits_matmul, conv_as_matmul},
    Candidate{Kind::conv, "loops", has_thin_groups, loops, nullptr, seconds_for_loops},
    Candidate{Kind::conv, "tiles", always, tiled_conv},

    Candidate{Kind::vector, "reduction", always, reduction},
    Candidate{Kind::vector, "update", always, vector_update},
    Candidate{Kind::syrk, "openblas", always, blas_triangular},
    Candidate{Kind::syrk, "stage", always, stage_triangular},
    Candidate{Kind::trsm, "openblas", always, blas_triangular},
    Candidate{Kind::trsm, "stage", always, stage_triangular},
    Candidate{Kind::copy_triangle, "loops", always, copy_triangle},

    Candidate{Kind::activate, "contiguous", always, contiguous_activation},
    Candidate{Kind::activate, "elementwise", always, elementwise},
    Candidate{Kind::max_pool, "by_vectors", always, pool_by_vectors},
    Candidate{Kind::max_pool, "small_planes", has_many_short_rows, pool_small_planes},
    Candidate{Kind::max_pool, "along_channels", has_channels_last, pool_along_channels},
    Candidate{Kind::max_pool, "along_rows", always, pool_along_rows},
    Candidate{Kind::avg_pool, "by_vectors", always, pool_by_vectors},
    Candidate{Kind::avg_pool, "small_planes", has_many_short_rows, pool_small_planes},
    Candidate{Kind::avg_pool, "along_channels", has_channels_last, pool_along_channels},
    Candidate{Kind::avg_pool, "along_rows", always, pool_along_rows},
    Candidate{Kind::softmax, "across_rows", has_short_or_strided_rows, across_rows},
    Candidate{Kind::softmax, "rows", always, rows},
    Candidate{Kind::log_softmax, "across_rows", has_short_or_strided_rows, across_rows},
    Candidate{Kind::log_softmax, "rows", always, rows},
    Candidate{Kind::layer_norm, "rows", always, rows},
    Candidate{Kind::rms_norm, "rows", always, rows},
    Candidate{Kind::batch_norm, "lines", always, batch_norm},
};

}  // namespace

std::span<const Candidate> candidate_table() { return table; }

}  // namespace gemmet::detail::cpu
