// GPTQ's and AWQ's checkpoints. Both hold codes and zeros as the fields of 32-bit words.

#include <cstring>

#include "core/errors.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"
#include "ops/packing/packer.hpp"

namespace gemmet {
namespace detail {
namespace {

/// Which field of a word each of the neighbours that it holds is in.
struct Fields {
  int bits;
  /// AWQ has the even neighbours first, and then the odd.
  bool is_interleaved;

  int per_word() const { return 32 / bits; }
  unsigned at(std::uint32_t word, int index) const {
    const int field = is_interleaved ? (index / 2) + (index % 2 * 4) : index;
    return (word >> (field * bits)) & ((1U << bits) - 1);
  }
};

void check_words(const Context& ctx, const ConstView& words, std::string_view name,
                 std::string_view dims) {
  check_matrices(ctx, words, name, dims);
  if (words.dtype() != DType::i32) refuse(name, "must be i32, not {}", to_string(words.dtype()));
}

/// Checks them against the weights' shape, and returns the number of groups.
std::int64_t check_scales_and_zeros(const Context& ctx, const Dims& shape, const ConstView& qzeros,
                                    const ConstView& scales, Fields fields) {
  check_matrices(ctx, scales, "scales", "groups, n");
  check_floats(scales, "scales");
  check_words(ctx, qzeros, "qzeros", "groups, n * bits / 32");
  const std::int64_t n = shape[-2];
  const std::int64_t groups = scales.shape()[-2];
  const auto check = [&](const ConstView& view, std::string_view name, std::int64_t columns) {
    const Dims wanted = joined(part_of(shape, 0, shape.size() - 2), {groups, columns});
    if (view.shape() == wanted) return;
    refuse(name, "has shape {}, but needs {} for the {} outputs of qweight, in {} groups",
           to_string(view.shape()), to_string(wanted), n, groups);
  };
  check(scales, "scales", n);
  check(qzeros, "qzeros", divide_up<std::int64_t>(n, fields.per_word()));
  return groups;
}

/// Packs `source` with the zeros of `qzeros`, each plus `added`, modulo 2^bits.
PackedWeights pack_with_zeros(Context& ctx, WeightSource source, const ConstView& qzeros,
                              Fields fields, unsigned added) {
  const HostStack words{ctx, qzeros};
  const std::int64_t n = source.shape[-2];
  const std::int64_t groups = source.groups;
  std::vector<float> zeros(words.matrices() * n * groups);
  for (std::int64_t i = 0; i < words.matrices() * groups; ++i) {
    const auto* const row = words.row<std::uint32_t>(i / groups, i % groups);
    for (std::int64_t output = 0; output < n; ++output) {
      const unsigned stored = fields.at(row[output / fields.per_word() * words.column_stride()],
                                        static_cast<int>(output % fields.per_word()));
      zeros[(i * n) + output] = static_cast<float>((stored + added) & ((1U << fields.bits) - 1));
    }
  }
  source.zeros = ConstView{zeros, {words.matrices(), groups, n}}.t();
  return pack(ctx, source);
}

std::vector<std::int32_t> groups_from(Context& ctx, const ConstView& g_idx, const Dims& shape,
                                      std::int64_t groups) {
  check_reachable(ctx, g_idx, "g_idx");
  if (g_idx.dtype() != DType::i32 && g_idx.dtype() != DType::i64) {
    refuse("g_idx", "must be i32 or i64, not {}", to_string(g_idx.dtype()));
  }
  const std::int64_t k = shape[-1];
  const Dims wanted = without(shape, shape.size() - 2);
  if (g_idx.shape() != wanted && g_idx.shape() != Dims{k}) {
    refuse("g_idx", "has shape {}, but needs {} for the {} inputs of qweight",
           to_string(g_idx.shape()), to_string(wanted), k);
  }
  const HostStack indices{ctx, g_idx.broadcast_to({shape.size() == 3 ? shape[0] : 1, k})};
  std::vector<std::int32_t> group_of(indices.rows() * k);
  for (std::int64_t i = 0; i < indices.rows() * k; ++i) {
    const std::int64_t offset = i % k * indices.column_stride();
    const std::int64_t group = g_idx.dtype() == DType::i32
                                   ? indices.row<std::int32_t>(0, i / k)[offset]
                                   : indices.row<std::int64_t>(0, i / k)[offset];
    if (group < 0 || group >= groups) {
      refuse("g_idx", "has {} at {}, but scales has {} groups", group,
             to_string(index_at(i, g_idx.shape())), groups);
    }
    group_of[i] = static_cast<std::int32_t>(group);
  }
  return group_of;
}

/// Moves each field of 4 bits to a byte of its own.
std::uint64_t spread_nibbles(std::uint64_t word) {
  word = (word | (word << 16U)) & 0x0000ffff0000ffffU;
  word = (word | (word << 8U)) & 0x00ff00ff00ff00ffU;
  return (word | (word << 4U)) & 0x0f0f0f0f0f0f0f0fU;
}

/// The slab has a row of words along k for each output. The outputs' words are usually neighbours
/// in memory, so they are read together.
template <int Bits>
void decode_gptq(const TileRequest& request, PlainTile& tile) {
  constexpr int per_word = 32 / Bits;
  const std::int64_t count = request.slab.columns();
  const std::int64_t stride = request.slab.column_stride();
  const std::int64_t row_stride = request.slab.row_stride();
  const std::int64_t apart = PlainTile::stride_for(count * per_word);
  const auto* const words = request.slab.row<std::uint32_t>(0, request.first);
  std::uint8_t* const codes = tile.codes(0);
  for (std::int64_t i = 0, rows = request.rows; i < count; ++i) {
    // Each step along k is to another page, which the hardware does not prefetch.
    __builtin_prefetch(words + (std::min(i + 16, count - 1) * stride));
    for (std::int64_t row = 0; row < rows; ++row) {
      const std::uint32_t word = words[(i * stride) + (row * row_stride)];
      const std::uint64_t bytes = Bits == 4 ? spread_nibbles(word) : word;
      std::memcpy(codes + (row * apart) + (i * per_word), &bytes, per_word);
    }
  }
}

constexpr Fields awq_fields{4, true};

/// The slab has a row of words along k for every 8 outputs.
void decode_awq(const TileRequest& request, PlainTile& tile) {
  const std::int64_t k = request.slab.columns();
  const std::int64_t stride = request.slab.column_stride();
  const std::int64_t apart = PlainTile::stride_for(k);
  for (int first = 0; first < request.rows; first += 8) {
    const auto* const words = request.slab.row<std::uint32_t>(0, request.first + (first / 8));
    std::uint8_t* const codes = tile.codes(first);
    for (std::int64_t i = 0; i < k; ++i) {
      const std::uint32_t word = words[i * stride];
      for (int row = 0; row < 8; ++row) {
        codes[(row * apart) + i] = static_cast<std::uint8_t>(awq_fields.at(word, row));
      }
    }
  }
}

}  // namespace
}  // namespace detail

PackedWeights pack_gptq(Context& ctx, const ConstView& qweight, const ConstView& qzeros,
                        const ConstView& scales, const GptqOptions& options) {
  using namespace detail;
  check_bits(options.bits);
  if (options.version != 1 && options.version != 2) {
    refuse("version", "must be 1 or 2, not {}", options.version);
  }
  check_words(ctx, qweight, "qweight", "k * bits / 32, n");
  const Fields fields{options.bits, false};
  Dims shape = qweight.t().shape();
  shape[-1] *= fields.per_word();
  const std::int64_t groups = check_scales_and_zeros(ctx, shape, qzeros, scales, fields);
  if (!options.g_idx) check_runs(shape[-1], groups, "scales");
  begin_packing(ctx);
  WeightSource source{.shape = shape,
                      .bits = options.bits,
                      .groups = groups,
                      .bulk = qweight.t(),
                      .decode = options.bits == 4 ? decode_gptq<4> : decode_gptq<8>,
                      .scales = scales.t()};
  if (options.g_idx) source.group_of = groups_from(ctx, *options.g_idx, shape, groups);
  return pack_with_zeros(ctx, std::move(source), qzeros, fields, options.version == 1 ? 1 : 0);
}

PackedWeights pack_awq(Context& ctx, const ConstView& qweight, const ConstView& qzeros,
                       const ConstView& scales) {
  using namespace detail;
  check_words(ctx, qweight, "qweight", "k, n / 8");
  Dims shape = qweight.t().shape();
  shape[-2] *= awq_fields.per_word();
  const std::int64_t groups = check_scales_and_zeros(ctx, shape, qzeros, scales, awq_fields);
  check_runs(shape[-1], groups, "scales");
  begin_packing(ctx);
  return pack_with_zeros(ctx,
                         {.shape = shape,
                          .bits = awq_fields.bits,
                          .groups = groups,
                          .bulk = qweight.t(),
                          .decode = decode_awq,
                          .rows_per_index = awq_fields.per_word(),
                          .scales = scales.t()},
                         qzeros, awq_fields, 0);
}

}  // namespace gemmet
