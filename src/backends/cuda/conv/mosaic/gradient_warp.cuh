#pragma once

// A warp's part of a filter gradient. Sums that pair a channel with another group's filter are
// dropped.

#include "backends/cuda/conv/mosaic/gradient_products.cuh"
#include "backends/cuda/conv/mosaic/stream.cuh"

namespace gemmet::detail::cuda::kernels::mosaic {

/// What a warp sums.
struct Job {
  __device__ __forceinline__ Job(const FilterGradientParams& params, Shape shape, int block)
      : strip(uniform_warp_index()),
        skipped_rows(params.passes.divmod(block) * shape.rows * params.row_stride),
        bundle((params.parts.divmod(block) * params.jobs.size()) + params.jobs.divmod(strip)),
        first_unit(params.unit_tiles.divmod(bundle) * shape.units),
        first_octet(params.octet_tiles.divmod(bundle) * shape.octets),
        band(params, block) {}

  __device__ __forceinline__ float* partials(const FilterGradientParams& params) const {
    return static_cast<float*>(params.merge.partials) +
           ((((band.index * params.strips) + strip) << params.y.pairing) *
            params.merge.weights.count);
  }

  int strip;
  /// Of the filter.
  int skipped_rows;
  /// In the slice. It is past the last for a warp that has nothing to do.
  int bundle;
  /// In the bundle.
  int first_unit;
  int first_octet;
  Band band;
};

/// The weights, down a column of the filter, that a lane sums for one of its job's units and one of
/// its own filters. It has two of those in each octet.
struct Weights {
  __device__ __forceinline__ Weights(const FilterGradientParams& params, const Job& job,
                                     int own_unit, int own_filter, int lane)
      : Weights(params, job, Unit(params, job.first_unit + own_unit),
                job.first_octet + (own_filter / 2), lane / 4, (2 * (lane % 4)) + (own_filter % 2)) {
  }

  __device__ __forceinline__ Weights(const FilterGradientParams& params, const Job& job,
                                     const Unit& unit, int y_octet, int x_element, int y_element)
      : channel(job.band.channel_of(
            params.x, (job.bundle * params.x.bundle_octets.size()) + unit.own_octet, x_element)),
        filter(job.band.channel_of(params.y, (job.bundle * params.y.bundle_octets.size()) + y_octet,
                                   y_element)),
        tap(unit.tap_between(params, x_element, y_element)),
        parity((y_element / 4) & params.y.pairing),
        first_row(job.skipped_rows + unit.phase) {
    int group = filter;
    params.group_filters.divmod(group);
    const int own = channel - (group * params.group_channels);
    const bool exists = own >= 0 && own < params.group_channels && filter < params.y.channels &&
                        tap >= 0 && tap < params.column_taps &&
                        unit.own_octet < params.x.bundle_octets.size() &&
                        y_octet < params.y.bundle_octets.size();
    end_row = exists ? params.row_taps : 0;
    index = (parity * static_cast<int>(params.merge.weights.count)) +
            (filter * params.group_channels) + own;
  }

  __device__ __forceinline__ int index_at(const FilterGradientParams& params, int row) const {
    return index + (((row * params.column_taps) + tap) * params.y.channels * params.group_channels);
  }

  int channel;
  int filter;
  int tap;
  /// Which column of each pair it sums.
  int parity;
  int first_row;
  /// 0 if the channel is not the filter's.
  int end_row;
  int index;
};

/// One weight's sum over a job's pixels, by the whole warp. It stops at the first NaN.
__device__ __forceinline__ float sum_at(const FilterGradientParams& params, const Job& job,
                                        const Weights& weights, int row_tap) {
  const int lane = threadIdx.x % 32;
  const int place = (job.strip * strip_places) + (lane % strip_places);
  const int column = job.band.column + (place << params.y.pairing) + weights.parity;
  const int x_column = offset_of(params.x.columns, column_under(params, column, weights.tap));
  const int y_column = offset_of(params.y.columns, column);
  float sum = 0;
#pragma unroll 1
  for (int first = job.band.row; first < job.band.end && !__any_sync(~0U, isnan(sum)); first += 2) {
    const int row = first + (lane / strip_places);
    const int x_row = offset_of(params.x.rows, (row * params.row_stride) + row_tap);
    const int y_row = offset_of(params.y.rows, row);
    if (row < job.band.end && min(min(x_row, y_row), min(x_column, y_column)) != nowhere) {
      const int x_at = x_row + x_column + (weights.channel * params.x.channel_stride);
      const int y_at = y_row + y_column + (weights.filter * params.y.channel_stride);
      sum += element_at(params.x.data, x_at, params.dtype) *
             element_at(params.y.data, y_at, params.dtype);
    }
  }
  for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_xor_sync(~0U, sum, distance);
  return sum;
}

/// Computes each of the warp's partial sums that is NaN again.
inline __device__ __noinline__ void redo(const FilterGradientParams& params, Shape shape) {
  const Job job(params, shape, blockIdx.x);
  const int lane = threadIdx.x % 32;
#pragma unroll 1
  for (int i = 0; i < shape.units * 2 * shape.octets * shape.rows; ++i) {
    const int unit = i % shape.units;
    const int filter = i / shape.units % (2 * shape.octets);
    const Weights own(params, job, unit, filter, lane);
    const int row = own.first_row + (i / (shape.units * 2 * shape.octets) * params.row_stride);
    float* const partial = job.partials(params) + own.index_at(params, row);
    unsigned owners = __ballot_sync(~0U, row < own.end_row && isnan(*partial));
    for (; owners != 0; owners &= owners - 1) {
      const int owner = __ffs(owners) - 1;
      const float sum = sum_at(params, job, Weights(params, job, unit, filter, owner), row);
      if (lane == owner) *partial = sum;
    }
  }
}

/// Returns whether any is NaN.
template <int Rows, int Pairs, int Octets>
__device__ __forceinline__ bool store_partials(const FilterGradientParams& params, const Job& job,
                                               const float (&sums)[Rows][Pairs][Octets][4]) {
  float* const partials = job.partials(params);
  bool has_nan = false;
#pragma unroll
  for (int u = 0; u < 2 * Pairs; ++u) {
#pragma unroll
    for (int f = 0; f < 2 * Octets; ++f) {
      const Weights weights(params, job, u, f, threadIdx.x % 32);
#pragma unroll
      for (int r = 0; r < Rows; ++r) {
        const int row = weights.first_row + (r * params.row_stride);
        const float sum = sums[r][u / 2][f / 2][(2 * (u % 2)) + (f % 2)];
        grouped::store_if(row < weights.end_row, advanced(partials, weights.index_at(params, row)),
                          __float_as_uint(sum));
        has_nan |= isnan(sum);
      }
    }
  }
  return has_nan;
}

/// `Products` is one of gradient_products.cuh, for a tile of the same shape.
template <class Products, int Units, int Rows, int Octets, bool IsPaired>
class GradientWarp {
 public:
  using Bits = typename Products::Bits;
  /// The rows that a gather can have in flight beside the accumulators.
  static constexpr int batch = Units * Rows * Octets > 32 ? 2 : 4;

  __device__ __forceinline__ GradientWarp(const FilterGradientParams& params, const Job& job,
                                          int warp)
      : params_(params),
        y_(mover_of_y<IsPaired, Bits>(params, job.band, warp)),
        products_(products_for(params, job)) {}

  static __device__ __forceinline__ Job job_of(const FilterGradientParams& params, int block) {
    return {params, Shape{Units, Rows, Octets}, block};
  }

  /// These two are steps of `run_pipeline`.
  template <int Batch>
  __device__ __forceinline__ void load(int number, int stage) {
    y_.template load<Batch>(number * stage_rows, stage * stage_rows);
  }

  __device__ __forceinline__ void use(const RowMover<IsPaired, Bits>& x, int number, int stage) {
    if (number < 0) return;
#pragma unroll(Products::unrolled_rows)
    for (int i = 0; i < stage_rows; ++i) {
      const int row = (stage * stage_rows) + i;
      products_.add_row(params_, x.shared_row(row * params_.row_stride), y_.shared_row(row));
    }
  }

  __device__ __forceinline__ void finish() const {
    // Working the job out anew spares the main loop its registers.
    const Job job = job_of(params_, opaque(blockIdx.x));
    if (job.bundle >= params_.bundles) return;
    if (__any_sync(~0U, store_partials(params_, job, products_.sums))) {
      redo(params_, {Units, Rows, Octets});
    }
  }

 private:
  static __device__ __forceinline__ Products products_for(const FilterGradientParams& params,
                                                          const Job& job) {
    const int bundle = min(job.bundle, params.bundles - 1);
    const int first = job.strip * strip_places;
    const int octets = params.y.bundle_octets.size();
    return {params,
            [&](int unit, int place) {
              return unit_offset(params, bundle, job.first_unit + unit, first + place);
            },
            [&](int own, int place) {
              return shared_offset(params.y, (first + place) << params.y.pairing,
                                   (bundle * octets) + min(job.first_octet + own, octets - 1));
            }};
  }

  const FilterGradientParams& params_;
  RowMover<IsPaired, Bits> y_;
  Products products_;
};

}  // namespace gemmet::detail::cuda::kernels::mosaic
