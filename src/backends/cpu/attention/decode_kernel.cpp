// A few queries, whose time is that of reading k and v once. Each block is a list of rows, so pages
// of any size cost nothing.

#include "backends/cpu/attention/decode_kernel.hpp"

#include <limits>

#include "backends/cpu/attention/mask.hpp"
#include "backends/cpu/attention/online_softmax.hpp"
#include "core/dtypes.hpp"

namespace gemmet::detail::cpu::attention {
namespace {

using BlockRows = std::array<const std::byte*, decode_block_keys>;

/// How k or v is read.
struct KeyInput {
  KeyInput(const Operand& operand, const DecodeProducts& products)
      : size(operand.size(3)),
        stride(operand.stride(3)),
        padded_size(round_up(size, products.lanes)),
        is_in_place(stride == 1 && size == padded_size),
        prefetched_bytes(stride == 1 ? size * bytes_of(operand.dtype) : 0),
        kernels(is_in_place ? products.in_place : products.widened) {}

  std::int64_t size;
  std::int64_t stride;
  std::int64_t padded_size;
  /// Otherwise a block's rows are first widened into scratch memory, and padded with zeros.
  bool is_in_place;
  std::int64_t prefetched_bytes;
  DecodeKernels kernels;
};

template <class Real>
class DecodeKernel final : public TileKernel {
 public:
  DecodeKernel(const AttentionProblem& problem, const DecodeProducts& products)
      : k_(problem.k, products),
        v_(problem.v, products),
        layout_(problem),
        load_(row_loader(problem.q)),
        load_bias_(bias_loader(problem)),
        aligns_blocks_(problem.batch_invariant) {
    const std::int64_t rows = std::min(problem.queries() * problem.group(), most_decode_rows);
    const std::int64_t widened =
        std::max(k_.is_in_place ? 0 : k_.padded_size, v_.is_in_place ? 0 : v_.padded_size);
    q_ = scratch_.take(rows * k_.padded_size * word);
    scores_ = scratch_.take(rows * decode_block_keys * word);
    biases_ = scratch_.take(problem.mask ? rows * decode_block_keys * word : 0);
    widened_ = scratch_.take(decode_block_keys * widened * word);
  }

  std::int64_t scratch_bytes() const override { return scratch_.bytes(); }

  void attend(const Call& call, const Tile& tile, const Extent& keys, std::byte* partials,
              std::byte* scratch) const override {
    for (std::int64_t row = 0; row < std::ssize(tile.queries); ++row) {
      widen(call.q.at(tile.sequence, tile.queries[row]), call.q.column, k_,
            scratch + q_ + (row * k_.padded_size * word));
      Real* const partial = reinterpret_cast<Real*>(partials) + (row * layout_.pitch);
      std::fill_n(partial, layout_.pitch, Real{0});
      partial[layout_.most] = -std::numeric_limits<Real>::infinity();
    }
    std::array<Block, 2> blocks;
    blocks[0].keys = blocks[1].keys = {};
    int own = 0;
    const std::int64_t skew =
        aligns_blocks_ && keys.size() > 0 ? keys.begin % decode_block_keys : 0;
    for (std::int64_t first = keys.begin - skew; first < keys.end; first += decode_block_keys) {
      const Extent all = Extent{first, first + decode_block_keys}.within(keys);
      MaskBlock masked{all, false};
      auto* const biases = reinterpret_cast<Real*>(scratch + biases_);
      if (load_bias_ != nullptr) {
        masked = load_mask_block(call, load_bias_, tile.sequence, tile.queries, all, 1, biases,
                                 decode_block_keys);
        if (masked.keys.size() == 0) continue;
      }
      list_rows(call, tile, masked.keys, blocks[own]);
      const Extent next = Extent{all.end, all.end + decode_block_keys}.within(keys);
      list_rows(call, tile, next, blocks[1 - own]);
      add_block(call, tile, blocks[own], lookahead(tile, blocks[1 - own]),
                masked.adds ? biases + (masked.keys.begin - all.begin) : nullptr, partials,
                scratch);
      own = 1 - own;
    }
  }

 private:
  static constexpr std::int64_t word = sizeof(Real);

  struct Block {
    Extent keys;
    BlockRows k;
    BlockRows v;
  };

  /// It may have them already, from when they were prefetched.
  static void list_rows(const Call& call, const Tile& tile, const Extent& keys, Block& block) {
    if (block.keys.begin == keys.begin && block.keys.end == keys.end) return;
    block.keys = keys;
    if (keys.size() == 0) return;
    call.for_each_key(tile.sequence, tile.key_head, keys,
                      [&](std::int64_t key, const std::byte* k, const std::byte* v) {
                        block.k[key - keys.begin] = k;
                        block.v[key - keys.begin] = v;
                      });
    repeat_last(block.k, keys.size());
    repeat_last(block.v, keys.size());
  }

  Lookahead lookahead(const Tile& tile, const Block& next) const {
    return {next.k.data(),       next.v.data(),
            k_.prefetched_bytes, v_.prefetched_bytes,
            next.keys.size(),    std::ssize(tile.queries) * (k_.padded_size + v_.padded_size)};
  }

  static void repeat_last(BlockRows& rows, std::int64_t count) {
    std::fill(rows.begin() + count, rows.end(), rows[count - 1]);
  }

  void widen(const std::byte* row, std::int64_t stride, const KeyInput& input,
             std::byte* to) const {
    load_(row, stride, input.size, to);
    auto* const values = reinterpret_cast<Real*>(to);
    std::fill(values + input.size, values + input.padded_size, Real{0});
  }

  /// Points `product` at the rows, or at widened copies that `copies` then lists.
  void choose_rows(DecodeBlock& product, const KeyInput& input, const BlockRows& rows,
                   BlockRows& copies, std::byte* scratch) const {
    product.size = input.padded_size;
    product.rows = input.is_in_place ? rows.data() : copies.data();
    if (input.is_in_place) return;
    for (std::int64_t key = 0; key < product.keys; ++key) {
      std::byte* const copy = scratch + widened_ + (key * input.padded_size * word);
      widen(rows[key], input.stride, input, copy);
      copies[key] = copy;
    }
    repeat_last(copies, product.keys);
  }

  void add_block(const Call& call, const Tile& tile, const Block& block, Lookahead ahead,
                 const Real* biases, std::byte* partials, std::byte* scratch) const {
    const Extent& keys = block.keys;
    BlockRows copies;
    std::array<Real, most_decode_rows> factors;
    DecodeBlock product{.queries = std::ssize(tile.queries),
                        .keys = keys.size(),
                        .rows = nullptr,
                        .size = 0,
                        .ahead = &ahead,
                        .heads = scratch + q_,
                        .head_pitch = k_.padded_size,
                        .scores = scratch + scores_,
                        .factors = reinterpret_cast<const std::byte*>(factors.data())};
    choose_rows(product, k_, block.k, copies, scratch);
    k_.kernels.score(product);

    for (std::int64_t row = 0; row < product.queries; ++row) {
      const Extent band = tile.queries[row].band.within(keys);
      Real* const partial = reinterpret_cast<Real*>(partials) + (row * layout_.pitch);
      const KeyLanes<Real> line{
          .scores = reinterpret_cast<Real*>(product.scores) + (row * decode_block_keys),
          .biases = biases != nullptr ? biases + (row * decode_block_keys) : nullptr,
          .keys = keys.size(),
          .band = {band.begin - keys.begin, band.end - keys.begin},
          .most = partial + layout_.most,
          .sum = partial + layout_.sum,
          .factor = &factors[row]};
      softmax_.along_keys(&line, &call.arguments);
    }

    choose_rows(product, v_, block.v, copies, scratch);
    product.heads = partials;
    product.head_pitch = layout_.pitch;
    v_.kernels.add_values(product);
  }

  KeyInput k_;
  KeyInput v_;
  PartialLayout layout_;
  LoadRow load_;
  LoadRow load_bias_;
  /// If blocks begin at multiples of their size, a query's sums do not depend on its tile. Keys
  /// that it leaves out add 0, and turning a block's lanes round changes no sum by halves.
  bool aligns_blocks_;
  OnlineSoftmax<Real> softmax_;
  /// The scratch memory, and the offsets of its parts.
  ScratchLayout scratch_;
  std::int64_t q_;
  std::int64_t scores_;
  std::int64_t biases_;
  std::int64_t widened_;
};

}  // namespace

std::unique_ptr<const TileKernel> decode_kernel(const AttentionProblem& problem,
                                                const DecodeProducts& products) {
  if (problem.q.dtype == DType::f64) {
    return std::make_unique<DecodeKernel<double>>(problem, products);
  }
  return std::make_unique<DecodeKernel<float>>(problem, products);
}

}  // namespace gemmet::detail::cpu::attention
