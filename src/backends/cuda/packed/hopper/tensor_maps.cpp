#include "backends/cuda/packed/hopper/tensor_maps.hpp"

#include "core/integers.hpp"
#include "vendor/tensor_map.hpp"

namespace gemmet::detail::cuda::packed {

using kernels::packed::WgmmaParams;

bool suits_tma(const kernels::packed::Input& x) {
  return x.is_vectors && (x.tokens == 1 || (x.row_stride > 0 && x.row_stride < 1LL << 38));
}

WgmmaParams wgmma_params(const kernels::packed::Product& product,
                         const kernels::packed::Grid& grid) {
  WgmmaParams params;
  static_cast<kernels::packed::Product&>(params) = product;
  params.grid = grid;
  params.box_rows = static_cast<int>(std::min<std::int64_t>(grid.tile_rows, product.groups.rows));
  params.has_fine_groups = product.weights.group.value % packed_block != 0;
  return params;
}

void encode_tensor_maps(WgmmaParams& params, const PackedFormat& format) {
  using vendor::cuda::TiledArray;
  using vendor::cuda::TiledArrayNd;
  constexpr int line_bytes = 128;
  const auto bits = [](std::int64_t value) { return static_cast<std::uint64_t>(value); };
  const kernels::packed::Weights& weights = params.weights;
  const kernels::packed::Input& x = params.x;
  const std::int64_t pitch = 2 * (x.tokens > 1 ? x.row_stride : round_up(weights.depth, 8));
  params.rows = tensor_map(TiledArray{2,
                                      {bits(weights.depth), bits(x.tokens), 1},
                                      {bits(pitch), bits(pitch)},
                                      static_cast<std::uint32_t>(params.box_rows)},
                           const_cast<std::uint16_t*>(x.data));

  const auto side_tiles = static_cast<std::uint32_t>(params.grid.side_tiles);
  const std::int64_t last_matrix = (params.groups.count - 1) * weights.matrix_bytes;
  const TiledArrayNd codes{
      .element_bytes = 1,
      .rank = 3,
      .sizes = {line_bytes, bits((last_matrix + weights.tile_bytes) / line_bytes),
                bits(weights.tiles)},
      .strides = {line_bytes, bits(weights.tile_bytes)},
      .box_rows = static_cast<std::uint32_t>(format.unit_bytes() / line_bytes),
      .box_depth = side_tiles};
  const std::uint64_t tile_records = bits(format.tile_record_bytes());
  const TiledArray records{1,
                           {tile_records, bits(weights.tiles), bits(params.groups.count)},
                           {tile_records, bits(weights.matrix_bytes)},
                           side_tiles};
  for (int side = 0; side < 2; ++side) {
    auto* const matrix = const_cast<unsigned char*>(side == 0 ? weights.first : weights.second);
    params.codes[side] = tensor_map(codes, matrix);
    params.records[side] = tensor_map(records, matrix + weights.records_offset);
  }
}

}  // namespace gemmet::detail::cuda::packed
