#include "ops/packing/packer.hpp"

#include <cmath>
#include <gemmet/float16.hpp>

#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "ops/packed_state.hpp"
#include "ops/packing/grouping.hpp"
#include "ops/packing/slabs.hpp"
#include "runtime/context_state.hpp"

namespace gemmet::detail {
namespace {

constexpr std::int64_t slab_weights = std::int64_t{1} << 25;

bool holds(DType dtype, float value) {
  if (dtype == DType::f32 || std::isnan(value)) return true;
  return value == (dtype == DType::f16 ? float{Float16{value}} : float{BFloat16{value}});
}

/// Gives the format the least that holds every zero.
void fit_zeros(PackedFormat& format, const HostStack& zeros) {
  const auto middle = static_cast<float>(1 << (format.bits - 1));
  std::vector<float> row(zeros.columns());
  for (std::int64_t i = 0; i < zeros.matrices() * zeros.rows(); ++i) {
    zeros.read(i / zeros.rows(), i % zeros.rows(), row.data());
    for (const float zero : row) {
      const bool is_code = zero >= 0 && zero < 2 * middle && zero == std::floor(zero);
      if (is_code) {
        if (zero != middle) format.zeros = std::max(format.zeros, Zeros::codes);
        continue;
      }
      format.zeros = Zeros::floats;
      if (!holds(format.scale_dtype, zero)) format.scale_dtype = DType::f32;
    }
  }
}

class Packer {
 public:
  Packer(Context& ctx, const WeightSource& source)
      : ctx_(ctx),
        source_(source),
        bulk_(as_stack(source.bulk)),
        k_(source.shape[-1]),
        grouping_(grouping_of(bulk_.shape()[0], k_, source.groups, source.group_of, source.bits)),
        format_{.n = source.shape[-2],
                .depth = grouping_.depth,
                .group = grouping_.group,
                .bits = source.bits,
                .scale_dtype = source.scale_dtype,
                .zeros = source.zero_kind,
                .arrangement = arrangement_for(ctx.device())} {
    // Without an order, any groups past the format's are empty.
    const std::int64_t groups =
        has_order() ? source.groups : std::min(source.groups, format_.groups());
    if (source.scales) {
      const DType dtype = scales_.emplace(ctx, source.scales->slice(-1, 0, groups)).dtype();
      format_.scale_dtype = is_16_bit_float(dtype) ? dtype : DType::f32;
    }
    if (source.zeros) fit_zeros(format_, zeros_.emplace(ctx, source.zeros->slice(-1, 0, groups)));
    for (std::int64_t i = workers_for(slab_of(format_, 0, slab_weights)); i > 0; --i) {
      workers_.push_back({.given = {k_, groups},
                          .stored = {has_order() ? format_.depth : 0, format_.groups()},
                          .scratch = std::vector<float>(k_)});
    }
  }

  PackedState run() {
    const std::int64_t matrices = bulk_.shape()[0];
    Tensor bytes = ctx_.empty(DType::u8, {matrices, format_.bytes()});
    for (std::int64_t matrix = 0; matrix < matrices && format_.n > 0; ++matrix) {
      pack_matrix(matrix, bytes.select(0, matrix));
    }
    std::optional<Tensor> order;
    if (has_order()) order = ctx_.upload(ConstView{grouping_.order, {matrices, format_.depth}});
    return {format_,          source_.shape,    grouping_.largest,
            std::move(bytes), std::move(order), std::move(grouping_.order)};
  }

 private:
  struct Worker {
    PlainTile given;
    PlainTile stored;
    std::vector<float> scratch;
  };

  bool has_order() const { return !grouping_.order.empty(); }

  void pack_matrix(std::int64_t matrix, const View& bytes) {
    const std::int64_t end = format_.ranges_offset() + (format_.tiles() * packed_tile * 4);
    static constexpr std::array<std::byte, 128> tail{};
    put(tail.data(), bytes, end, format_.bytes() - end);
    for (std::int64_t first = 0; first < format_.n;) {
      const PackedFormat slab = slab_of(format_, first, slab_weights);
      if (ctx_.device() == Device::cpu()) {
        pack_slab(matrix, first, slab, TileCodec{format_}, static_cast<std::byte*>(bytes.data()),
                  first / packed_tile);
      } else {
        staged_.resize(slab.bytes());
        pack_slab(matrix, first, slab, TileCodec{slab}, staged_.data(), 0);
        for (const PlanePart& part : parts_of(format_, slab, first)) {
          put(staged_.data() + part.in_slab, bytes, part.in_whole, part.bytes);
        }
        ctx_.synchronize();
      }
      first += slab.n;
    }
  }

  void put(const std::byte* source, const View& bytes, std::int64_t offset, std::int64_t count) {
    if (count == 0) return;
    const Submission submission{ContextState::of(ctx_)};
    submission.queue().transfer(static_cast<std::byte*>(bytes.data()) + offset, source, count);
  }

  /// Writes the slab's rows to `destination`, from its tile `first_tile` on.
  void pack_slab(std::int64_t matrix, std::int64_t first, const PackedFormat& slab,
                 const TileCodec& codec, std::byte* destination, std::int64_t first_tile) {
    const std::int64_t per = source_.rows_per_index;
    const HostStack bulk{
        ctx_, bulk_.select(0, matrix).slice(0, first / per, divide_up(first + slab.n, per))};
    for_each_tile(slab, [&](std::int64_t thread, std::int64_t tile, int rows) {
      Worker& worker = workers_[thread];
      const std::int64_t row = first + (tile * packed_tile);
      if (k_ > 0) {
        source_.decode(
            {bulk, (row - first) / per, rows, (matrix * format_.n) + row, worker.scratch.data()},
            worker.given);
      }
      for (int i = 0; i < rows; ++i) {
        if (scales_) scales_->read(matrix, row + i, worker.given.scales(i));
        if (zeros_) zeros_->read(matrix, row + i, worker.given.zeros(i));
        if (has_order()) reorder(matrix, i, worker.given, worker.stored);
      }
      codec.write(has_order() ? worker.stored : worker.given, destination, first_tile + tile);
    });
  }

  void reorder(std::int64_t matrix, int row, PlainTile& given, PlainTile& stored) const {
    const std::int64_t size = format_.group;
    const std::uint8_t* const codes = given.codes(row);
    for (std::int64_t group = 0; group < format_.groups(); ++group) {
      const std::int64_t index = (matrix * format_.groups()) + group;
      const std::int32_t source = grouping_.sources[index];
      stored.scales(row)[group] = source < 0 ? 0 : given.scales(row)[source];
      stored.zeros(row)[group] = source < 0 ? 0 : given.zeros(row)[source];
      const std::int32_t* const order = grouping_.order.data() + (index * size);
      std::uint8_t* const places = stored.codes(row) + (group * size);
      for (std::int64_t i = 0; i < size; ++i) places[i] = order[i] < 0 ? 0 : codes[order[i]];
    }
  }

  Context& ctx_;
  const WeightSource& source_;
  ConstView bulk_;
  std::int64_t k_;
  Grouping grouping_;
  PackedFormat format_;
  std::optional<HostStack> scales_;
  std::optional<HostStack> zeros_;
  std::vector<Worker> workers_;
  std::vector<std::byte> staged_;
};

}  // namespace

void begin_packing(Context& ctx) {
  arrangement_for(ctx.device());
  const Submission submission{ContextState::of(ctx)};
  submission.forbid_capture("pack or unpack weights");
  submission.synchronize();
}

void check_bits(int bits) {
  if (bits != 4 && bits != 8) refuse("bits", "must be 4 or 8, not {}", bits);
}

void check_runs(std::int64_t k, std::int64_t groups, std::string_view name) {
  if (k > 0 && (groups == 0 || k % groups != 0)) {
    refuse(name, "has {} groups a row, which do not divide its {} weights", groups, k);
  }
}

PackedWeights pack(Context& ctx, const WeightSource& source) {
  return PackedState::wrapped(Packer{ctx, source}.run());
}

}  // namespace gemmet::detail
