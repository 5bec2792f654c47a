// GGUF's blocks of 32 weights: an f16 scale, for Q4_1 an f16 offset, and then the codes.

#include <bit>
#include <cstring>
#include <gemmet/float16.hpp>

#include "core/errors.hpp"
#include "ops/packing/packer.hpp"

namespace gemmet {
namespace detail {
namespace {

constexpr int gguf_block = 32;

constexpr int gguf_bits(GgufType type) { return type == GgufType::q8_0 ? 8 : 4; }
constexpr int header_bytes(GgufType type) { return type == GgufType::q4_1 ? 4 : 2; }
constexpr int block_bytes(GgufType type) {
  return header_bytes(type) + (gguf_block * gguf_bits(type) / 8);
}

float half_at(const std::uint8_t* bytes) {
  return std::bit_cast<Float16>(static_cast<std::uint16_t>(bytes[0] | (bytes[1] << 8U)));
}

template <GgufType Type>
void decode_gguf(const TileRequest& request, PlainTile& tile) {
  constexpr std::int64_t size = block_bytes(Type);
  const std::int64_t stride = request.slab.column_stride();
  const std::int64_t blocks = request.slab.columns() / size;
  for (int row = 0; row < request.rows; ++row) {
    const auto* const source = request.slab.row<std::uint8_t>(0, request.first + row);
    for (std::int64_t block = 0; block < blocks; ++block) {
      std::array<std::uint8_t, size> bytes{};
      if (stride == 1) {
        std::memcpy(bytes.data(), source + (block * size), size);
      } else {
        for (int i = 0; i < size; ++i) bytes[i] = source[((block * size) + i) * stride];
      }
      tile.scales(row)[block] = half_at(bytes.data());
      if constexpr (Type == GgufType::q4_1) tile.zeros(row)[block] = half_at(&bytes[2]);
      std::uint8_t* const codes = tile.codes(row) + (block * gguf_block);
      for (int i = 0; i < size - header_bytes(Type); ++i) {
        const std::uint8_t byte = bytes[header_bytes(Type) + i];
        if constexpr (Type == GgufType::q8_0) {
          codes[i] = byte ^ 0x80U;  // From two's complement to an excess of 128.
        } else {
          codes[i] = byte & 0xfU;
          codes[i + (gguf_block / 2)] = byte >> 4U;
        }
      }
    }
  }
}

}  // namespace
}  // namespace detail

PackedWeights pack_gguf(Context& ctx, const ConstView& blocks, GgufType type) {
  using namespace detail;
  static constexpr std::array decoders{decode_gguf<GgufType::q4_0>, decode_gguf<GgufType::q4_1>,
                                       decode_gguf<GgufType::q8_0>};
  const auto index = static_cast<std::size_t>(type);
  if (index >= decoders.size()) refuse("type", "{} is no GgufType", index);
  check_matrices(ctx, blocks, "blocks", "n, bytes");
  if (blocks.dtype() != DType::u8) {
    refuse("blocks", "must be u8, not {}", to_string(blocks.dtype()));
  }
  Dims shape = blocks.shape();
  if (shape[-1] % block_bytes(type) != 0) {
    refuse("blocks", "has rows of {} bytes, but this type's blocks have {} each", shape[-1],
           block_bytes(type));
  }
  const std::int64_t groups = shape[-1] / block_bytes(type);
  shape[-1] = groups * gguf_block;
  begin_packing(ctx);
  return pack(ctx, {.shape = shape,
                    .bits = gguf_bits(type),
                    .groups = groups,
                    .bulk = blocks,
                    .decode = decoders[index],
                    .scale_dtype = DType::f16,
                    .zero_kind = type == GgufType::q4_1 ? Zeros::offsets : Zeros::middle});
}

}  // namespace gemmet
