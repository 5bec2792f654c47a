#include "backends/cpu/attention/decode_products.hpp"

#ifdef __x86_64__

#include <algorithm>
#include <array>

#include "backends/cpu/gemm/kernels/widening.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::cpu::attention {
namespace {

template <class Lanes, DType Input>
class VectorDecode {
 public:
  static DecodeKernels kernels() {
    return {[](const DecodeBlock& block) {
              in_passes(
                  {compiled<score<1>>, compiled<score<2>>, compiled<score<3>>, compiled<score<4>>},
                  block);
            },
            [](const DecodeBlock& block) {
              in_passes({compiled<add_values<1>>, compiled<add_values<2>>, compiled<add_values<3>>,
                         compiled<add_values<4>>},
                        block);
            }};
  }

 private:
  using Real = typename Lanes::Sum;
  using Vector = typename Lanes::Vector;
  using Load = Widening<Lanes, Input>;
  using Pass = void (*)(const DecodeBlock*);
  static constexpr int lanes = Lanes::count;
  static constexpr int most_queries = 4;
  static constexpr std::int64_t word = sizeof(Real);
  static constexpr std::int64_t step = lanes * Load::element_bytes;
  static constexpr std::int64_t score_stride = decode_block_keys * word;

  template <auto Body>
  static constexpr Pass compiled = Lanes::template compiled<Body>;
  /// The loads that meet each query at once, for which there must be registers.
  template <int Queries>
  static constexpr int width = Lanes::bytes == 32 && Queries == most_queries ? 2 : 4;
  template <int Queries, int Width>
  using Sums = std::array<std::array<Vector, Width>, Queries>;

  /// Takes the queries in passes of nearly equal size.
  static void in_passes(const std::array<Pass, most_queries>& passes, DecodeBlock block) {
    std::int64_t left = block.queries;
    for (std::int64_t count = divide_up<std::int64_t>(left, most_queries); count > 0; --count) {
      const std::int64_t queries = count == 1 ? left : divide_up(left, count);
      passes[queries - 1](&block);
      left -= queries;
      block.heads += queries * block.head_pitch * word;
      block.scores += queries * score_stride;
      block.factors += queries * word;
    }
  }

  template <int Queries, int Width>
  GEMMET_INLINE static void clear(Sums<Queries, Width>& sums) {
#pragma GCC unroll 16
    for (int i = 0; i < Queries * Width; ++i) sums[i / Width][i % Width] = Vector{};
  }

  /// Lane i becomes the sum of the lanes of `vectors[i]`. Each level of the tree adds lanes that
  /// are `Apart`, and takes every other run of so many from each branch.
  template <int Apart, int... Lane>
  GEMMET_INLINE static void sum_each(Vector& to, const Vector* vectors,
                                     std::integer_sequence<int, Lane...> all) {
    if constexpr (Apart == lanes) {
      to = *vectors;
    } else {
      Vector x;
      Vector y;
      sum_each<2 * Apart>(x, vectors, all);
      sum_each<2 * Apart>(y, vectors + Apart, all);
      to = __builtin_shufflevector(x, y, ((Lane & Apart) != 0 ? lanes + Lane : Lane)...) +
           __builtin_shufflevector(x, y,
                                   ((Lane & Apart) != 0 ? lanes + Lane - Apart : Lane + Apart)...);
    }
  }

  template <int Queries>
  GEMMET_INLINE static void score_keys(const DecodeBlock& block, std::int64_t key,
                                       Sums<Queries, lanes>& dots, int lane, Lookahead& ahead) {
    constexpr int keys = width<Queries>;
    std::array<const std::byte*, keys> rows;
#pragma GCC unroll 4
    for (int i = 0; i < keys; ++i) rows[i] = block.rows[key + i];
    Sums<Queries, keys> sums;
    clear<Queries, keys>(sums);
    const std::byte* q = block.heads;
    for (std::int64_t at = 0; at < block.size * Load::element_bytes;
         at += step, q += Lanes::bytes) {
      ahead.advance(std::int64_t{Queries} * keys * lanes);
      std::array<Vector, Queries> of_q;
#pragma GCC unroll 4
      for (int query = 0; query < Queries; ++query) {
        Lanes::load(of_q[query], q + (query * block.head_pitch * word));
      }
#pragma GCC unroll 4
      for (int i = 0; i < keys; ++i) multiply_add<Queries, keys>(sums, i, of_q, rows[i] + at);
    }
#pragma GCC unroll 16
    for (int i = 0; i < Queries * keys; ++i) {
      dots[i / keys][lane + (i % keys)] = sums[i / keys][i % keys];
    }
  }

  template <int Queries, int Width>
  GEMMET_INLINE static void multiply_add(Sums<Queries, Width>& sums, int column,
                                         const std::array<Vector, Queries>& of_queries,
                                         const std::byte* from) {
    Vector loaded;
    Load::along(loaded, from);
#pragma GCC unroll 4
    for (int query = 0; query < Queries; ++query) {
      Vector sum = sums[query][column];  // A copy, which stays in a register.
      Lanes::multiply_add(sum, of_queries[query], loaded);
      sums[query][column] = sum;
    }
  }

  template <int Queries>
  GEMMET_INLINE static void score(const DecodeBlock* given) {
    const DecodeBlock block = *given;
    Lookahead ahead = *block.ahead;
    for (std::int64_t first = 0; first < block.keys; first += lanes) {
      Sums<Queries, lanes> dots;
#pragma GCC unroll 1
      for (int lane = 0; lane < lanes; lane += width<Queries>) {
        score_keys<Queries>(block, first + lane, dots, lane, ahead);
      }
#pragma GCC unroll 1
      for (int query = 0; query < Queries; ++query) {
        Vector scores;
        sum_each<1>(scores, dots[query].data(), std::make_integer_sequence<int, lanes>{});
        Lanes::store(scores, block.scores + (query * score_stride) + (first * word));
      }
    }
    *block.ahead = ahead;
  }

  /// `Width` vectors of each weighted sum. The block is summed apart, which slows the drift.
  template <int Queries, int Width>
  GEMMET_INLINE static void add_columns(const DecodeBlock& block, std::int64_t column,
                                        Lookahead& ahead) {
    const std::int64_t at = column * Load::element_bytes;
    Sums<Queries, Width> sums;
    clear<Queries, Width>(sums);
    for (std::int64_t key = 0; key < block.keys; ++key) {
      ahead.advance(std::int64_t{Queries} * Width * lanes);
      const std::byte* const row = block.rows[key] + at;
      std::array<Vector, Queries> weights;
#pragma GCC unroll 4
      for (int query = 0; query < Queries; ++query) {
        Lanes::broadcast(weights[query], block.scores + (query * score_stride) + (key * word));
      }
#pragma GCC unroll 4
      for (int i = 0; i < Width; ++i) {
        multiply_add<Queries, Width>(sums, i, weights, row + (i * step));
      }
    }
#pragma GCC unroll 16
    for (int i = 0; i < Queries * Width; ++i) {
      const int query = i / Width;
      std::byte* const totals =
          block.heads + (((query * block.head_pitch) + column) * word) + (i % Width * Lanes::bytes);
      Vector old;
      Vector factor;
      Lanes::load(old, totals);
      Lanes::broadcast(factor, block.factors + (query * word));
      Vector sum = sums[query][i % Width];
      Lanes::multiply_add(sum, old, factor);
      Lanes::store(sum, totals);
    }
  }

  template <int Queries>
  GEMMET_INLINE static void add_values(const DecodeBlock* given) {
    const DecodeBlock block = *given;
    Lookahead ahead = *block.ahead;
    constexpr int columns = width<Queries> * lanes;
    std::int64_t column = 0;
    for (; column + columns <= block.size; column += columns) {
      add_columns<Queries, width<Queries>>(block, column, ahead);
    }
#pragma GCC unroll 1
    for (; column < block.size; column += lanes) add_columns<Queries, 1>(block, column, ahead);
    *block.ahead = ahead;
  }
};

template <class F32, class F64>
void add_products(std::vector<DecodeProducts>& products, DType dtype, std::string_view name) {
  using enum DType;
  if (!has(F32::needs)) return;
  const DecodeKernels widened =
      dtype == f64 ? VectorDecode<F64, f64>::kernels() : VectorDecode<F32, f32>::kernels();
  DecodeKernels in_place = widened;
  if (dtype == f16) in_place = VectorDecode<F32, f16>::kernels();
  if (dtype == bf16) in_place = VectorDecode<F32, bf16>::kernels();
  products.push_back({name, dtype == f64 ? F64::count : F32::count, in_place, widened});
}

}  // namespace

std::vector<DecodeProducts> decode_products_for(DType dtype) {
  std::vector<DecodeProducts> products;
  add_products<Avx512F32, Avx512F64>(products, dtype, "avx512");
  add_products<Avx2F32, Avx2F64>(products, dtype, "avx2");
  return products;
}

}  // namespace gemmet::detail::cpu::attention

#else

namespace gemmet::detail::cpu::attention {

std::vector<DecodeProducts> decode_products_for(DType /*dtype*/) { return {}; }

}  // namespace gemmet::detail::cpu::attention

#endif
