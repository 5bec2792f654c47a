// What can be asked of weights that are packed: their sizes, a copy, and their values.

#include <gemmet/elementwise.hpp>

#include "core/strides.hpp"
#include "ops/checks.hpp"
#include "ops/packed_state.hpp"
#include "ops/packing/packer.hpp"
#include "ops/packing/slabs.hpp"

namespace gemmet {
namespace detail {
namespace {

/// The context in which to read `weights`: `ctx`, or else one that `own` is made to hold.
Context& reader_of(const PackedState& weights, Context& ctx, std::optional<Context>& own) {
  return weights.bytes.device() == ctx.device() ? ctx : own.emplace(weights.bytes.device());
}

/// Calls `visit(matrix, first row, slab's format, slab's bytes)` with each slab, on the host.
template <class Visit>
void for_each_slab(Context& ctx, const PackedState& weights, const Visit& visit) {
  constexpr std::int64_t slab_weights = std::int64_t{1} << 22;
  std::optional<Context> own;
  Context& reader = reader_of(weights, ctx, own);
  std::vector<std::byte> bytes;
  for (std::int64_t matrix = 0; matrix < weights.bytes.shape()[0]; ++matrix) {
    const ConstView whole = weights.bytes.select(0, matrix);
    for (std::int64_t first = 0; first < weights.format.n;) {
      const PackedFormat slab = slab_of(weights.format, first, slab_weights);
      bytes.resize(slab.bytes());
      for (const PlanePart& part : parts_of(weights.format, slab, first)) {
        reader.download(whole.slice(0, part.in_whole, part.in_whole + part.bytes),
                        View{bytes}.slice(0, part.in_slab, part.in_slab + part.bytes));
      }
      visit(matrix, first, slab, bytes);
      first += slab.n;
    }
  }
}

/// Fills `bytes`, on a device that is not the weights' own and may arrange the codes differently.
void rearrange(Context& ctx, const PackedState& weights, Arrangement arrangement, Tensor& bytes) {
  fill(ctx, 0, bytes);
  for_each_slab(
      ctx, weights,
      [&](std::int64_t matrix, std::int64_t first, PackedFormat slab,
          std::vector<std::byte>& staged) {
        const TileCodec from{slab};
        slab.arrangement = arrangement;
        const TileCodec to{slab};
        std::vector<PlainTile> tiles(workers_for(slab), from.blank());
        for_each_tile(slab, [&](std::int64_t worker, std::int64_t tile, int /*rows*/) {
          from.read(staged.data(), tile, tiles[worker]);
          to.write(tiles[worker], staged.data(), tile);
        });
        for (const PlanePart& part : parts_of(weights.format, slab, first)) {
          ctx.copy(ConstView{staged}.slice(0, part.in_slab, part.in_slab + part.bytes),
                   bytes.select(0, matrix).slice(0, part.in_whole, part.in_whole + part.bytes));
        }
        ctx.synchronize();
      });
}

/// `order` is null if there is none.
void unpack_row(const PackedFormat& format, const TileCodec& codec, PlainTile& tile, int row,
                const std::int32_t* order, double* weights) {
  const std::uint8_t* const codes = tile.codes(row);
  for (std::int64_t group = 0, first = 0; first < format.depth; ++group, first += format.group) {
    const float scale = tile.scales(row)[group];
    const float zero = tile.zeros(row)[group];
    const std::int64_t end = std::min(first + format.group, format.depth);
    for (std::int64_t place = first; place < end; ++place) {
      const std::int64_t column = order == nullptr ? place : order[place];
      if (column >= 0) weights[column] = codec.weight(codes[place], scale, zero);
    }
  }
}

}  // namespace

Arrangement arrangement_for(Device device) {
  if (device.kind() == DeviceKind::cpu) return Arrangement::lanes;
  if (device.kind() == DeviceKind::cuda) return Arrangement::fragments;
  throw Unsupported(fmt::format("ctx: {} has no packed weights", to_string(device)));
}

}  // namespace detail

using detail::PackedState;

Device PackedWeights::device() const { return PackedState::of(*this, "weights").bytes.device(); }
const Dims& PackedWeights::shape() const { return PackedState::of(*this, "weights").shape; }
int PackedWeights::bits() const { return PackedState::of(*this, "weights").format.bits; }
std::int64_t PackedWeights::group_size() const {
  return PackedState::of(*this, "weights").group_size;
}

std::size_t PackedWeights::size_bytes() const {
  const PackedState& state = PackedState::of(*this, "weights");
  return state.bytes.layout().span_bytes() + (state.order ? state.order->layout().span_bytes() : 0);
}

PackedWeights PackedWeights::copy_to(Context& ctx) const {
  const PackedState& state = PackedState::of(*this, "weights");
  detail::begin_packing(ctx);
  PackedState copy{state.format, state.shape,     state.group_size, ctx.empty(state.bytes.layout()),
                   std::nullopt, state.host_order};
  copy.format.arrangement = detail::arrangement_for(ctx.device());
  if (state.bytes.device() == ctx.device()) {
    ctx.download(state.bytes, copy.bytes);
  } else {
    detail::rearrange(ctx, state, copy.format.arrangement, copy.bytes);
  }
  if (state.order) copy.order = ctx.upload(ConstView{state.host_order, state.order->shape()});
  return PackedState::wrapped(std::move(copy));
}

void unpack_weights(Context& ctx, const PackedWeights& weights, const View& out) {
  using namespace detail;
  const PackedState& state = PackedState::of(weights, "weights");
  check_reachable(ctx, state.bytes, "weights");
  check_reachable(ctx, out, "out");
  check_floats(out, "out");
  if (out.shape() != state.shape) {
    refuse("out", "has shape {}, but the weights have {}", to_string(out.shape()),
           to_string(state.shape));
  }
  check_writable(out.layout(), "out");
  begin_packing(ctx);
  const std::int64_t k = state.shape[-1];
  if (k == 0) return;
  std::vector<double> values;
  for_each_slab(ctx, state,
                [&](std::int64_t matrix, std::int64_t first, const PackedFormat& slab,
                    const std::vector<std::byte>& bytes) {
                  const TileCodec codec{slab};
                  const std::int32_t* const order =
                      state.order ? &state.host_order[matrix * slab.depth] : nullptr;
                  std::vector<PlainTile> tiles(workers_for(slab), codec.blank());
                  values.resize(slab.n * k);
                  for_each_tile(slab, [&](std::int64_t worker, std::int64_t tile, int rows) {
                    codec.read(bytes.data(), tile, tiles[worker]);
                    for (int row = 0; row < rows; ++row) {
                      unpack_row(slab, codec, tiles[worker], row, order,
                                 &values[((tile * packed_tile) + row) * k]);
                    }
                  });
                  const View destination = out.rank() == 3 ? out.select(0, matrix) : out;
                  copy(ctx, ConstView{values, {slab.n, k}},
                       destination.slice(0, first, first + slab.n));
                  ctx.synchronize();
                });
}

}  // namespace gemmet
