#include "backends/cpu/rope/candidates.hpp"

#include "backends/cpu/common/lanes.hpp"
#include "backends/cpu/common/parallel.hpp"
#include "backends/cpu/common/row_ops.hpp"
#include "backends/cpu/common/simd.hpp"
#include "backends/cpu/rope/tokens.hpp"
#include "core/dtypes.hpp"
#include "core/rotation_math.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cpu {
namespace {

/// A token's cosines and sines, in the accumulator's dtype.
struct Angles {
  RowBuffer cos;
  RowBuffer sin;
  std::int64_t pairs;
  /// Only then can a product overflow.
  bool exceed_one;
};

template <class Real>
GEMMET_INLINE void find_if_above_one(Angles* angles) {
  const auto* const cos = reinterpret_cast<const Real*>(angles->cos.data());
  const auto* const sin = reinterpret_cast<const Real*>(angles->sin.data());
  int found = 0;
  for (std::int64_t i = 0; i < angles->pairs; ++i) {
    found |= (std::abs(cos[i]) > 1 ? 1 : 0) | (std::abs(sin[i]) > 1 ? 1 : 0);
  }
  angles->exceed_one = found != 0;
}

/// On a buffer of two values an angle.
template <class Real>
void reverse(Angles& angles) {
  auto* const sin = reinterpret_cast<Real*>(angles.sin.data());
  for (std::int64_t i = 0; i < angles.pairs; ++i) sin[i] = -sin[i];
}

using RotateRow = void (*)(const std::byte* x, const Angles* angles, std::byte* out);

template <class Real, bool Interleaved>
GEMMET_INLINE void rotate_row(const std::byte* x, const Angles* angles, std::byte* out) {
  const auto* const values = reinterpret_cast<const Real*>(x);
  auto* const results = reinterpret_cast<Real*>(out);
  const auto* const cos = reinterpret_cast<const Real*>(angles->cos.bytes.data());
  const auto* const sin = reinterpret_cast<const Real*>(angles->sin.bytes.data());
  const std::int64_t pairs = angles->pairs;
  const auto first = [](std::int64_t i) { return Interleaved ? 2 * i : i; };
  const auto second = [pairs](std::int64_t i) { return Interleaved ? (2 * i) + 1 : i + pairs; };
  // out may be x, so this is found before anything is written.
  int may_overflow = 0;
  for (std::int64_t i = 0, end = angles->exceed_one ? pairs : 0; i < end; ++i) {
    const Real bound = (std::abs(values[first(i)]) + std::abs(values[second(i)])) *
                       (std::abs(cos[i]) + std::abs(sin[i]));
    may_overflow |= bound > std::numeric_limits<Real>::max() ? 1 : 0;
  }
  const auto rotate_with = [&](const auto& add_products) GEMMET_INLINE_LAMBDA {
#pragma omp simd
    for (std::int64_t i = 0; i < pairs; ++i) {
      const Real a = values[first(i)];
      const Real b = values[second(i)];
      const Real own_cos = cos[i];
      const Real own_sin = sin[i];
      results[first(i)] = add_products(a, own_cos, -b, own_sin);
      results[second(i)] = add_products(a, own_sin, b, own_cos);
    }
  };
  const auto plain = [](Real a, Real b, Real c, Real d) { return (a * b) + (c * d); };
  if (may_overflow == 0) return rotate_with(plain);
  rotate_with([&](Real a, Real b, Real c, Real d) {
    return unbounded_products(plain(a, b, c, d), a, b, c, d);
  });
}

template <class Real>
RotateRow row_rotator(bool interleaved) {
  return interleaved ? dispatch_avx2<rotate_row<Real, true>>()
                     : dispatch_avx2<rotate_row<Real, false>>();
}

/// One token's heads in one operand. Strides count elements.
struct TokenHeads {
  TokenHeads(const Operand& operand, std::byte* data, std::int64_t batch, std::int64_t row)
      : heads(operand.size(1)),
        size(operand.size(3)),
        stride(operand.stride(3)),
        data_(data),
        offset_((batch * operand.stride(0)) + (row * operand.stride(2))),
        head_stride_(operand.stride(1)),
        element_bytes_(bytes_of(operand.dtype)) {}

  std::byte* at(std::int64_t head, std::int64_t place) const {
    return data_ + ((offset_ + (head * head_stride_) + (place * stride)) * element_bytes_);
  }

  std::int64_t heads;
  std::int64_t size;
  std::int64_t stride;

 private:
  std::byte* data_;
  std::int64_t offset_;
  std::int64_t head_stride_;
  std::int64_t element_bytes_;
};

class RopePlan final : public PlanFor<RopeProblem> {
 public:
  explicit RopePlan(const RopeProblem& problem)
      : PlanFor("tokens"),
        problem_(problem),
        load_(row_loader(problem.q)),
        load_angles_(row_loader(problem.cos)),
        store_(row_storer(problem.out)),
        copy_(row_copier(problem.q.dtype)),
        find_if_above_one_(problem.q.dtype == DType::f64
                               ? dispatch_avx2<find_if_above_one<double>>()
                               : dispatch_avx2<find_if_above_one<float>>()),
        rotate_(problem.q.dtype == DType::f64 ? row_rotator<double>(problem.interleaved)
                                              : row_rotator<float>(problem.interleaved)) {}

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    const RopeTokens tokens{problem_, arguments};
    constexpr std::int64_t least_per_thread = 1 << 16;
    const std::int64_t elements =
        count_of(problem_.q.shape) + (problem_.appends() ? 2 * count_of(problem_.k.shape) : 0);
    const std::int64_t wanted = elements / least_per_thread;
    const std::int64_t chunks = wanted < 2 ? 1 : std::min<std::int64_t>(wanted, thread_count());
    // Threads share out the slots, in runs, so two tokens that name one are written in order.
    constexpr std::int64_t run_of_slots = 16;
    parallel_chunks(chunks, [&](std::int64_t chunk) {
      tokens.for_each([&](const RopeToken& token) {
        if ((token.page + (token.slot / run_of_slots)) % chunks == chunk) write(arguments, token);
      });
    });
  }

 private:
  void write(const Arguments& arguments, const RopeToken& token) const {
    const auto& data = arguments.data;
    const TokenHeads out{problem_.out, data.out, token.batch, token.row};
    if (token.position < 0) {
      static constexpr std::array<std::byte, sizeof(double)> zero{};
      for (std::int64_t head = 0; head < out.heads; ++head) {
        copy_(zero.data(), 0, out.size, out.at(head, 0), out.stride);
      }
      return;
    }
    const TokenHeads q{problem_.q, data.q, token.batch, token.row};
    const TokenHeads k{problem_.k, data.k, token.batch, token.row};
    const TokenHeads k_cache{problem_.k_cache, data.k_cache, token.page, token.slot};
    const std::int64_t pairs = problem_.pairs();
    for (std::int64_t first = 0; first < pairs; first += row_capacity) {
      const std::int64_t count = std::min(row_capacity, pairs - first);
      Angles angles;  // NOLINT(*-member-init): written before it is read
      angles.pairs = count;
      const auto load = [&](const Operand& table, const std::byte* from, RowBuffer& buffer) {
        const std::int64_t offset = (token.position * table.stride(0)) + (first * table.stride(1));
        load_angles_(from + (offset * bytes_of(table.dtype)), table.stride(1), count,
                     buffer.data());
      };
      load(problem_.cos, data.cos, angles.cos);
      load(problem_.sin, data.sin, angles.sin);
      if (problem_.inverse) {
        (problem_.q.dtype == DType::f64 ? reverse<double> : reverse<float>)(angles);
      }
      find_if_above_one_(&angles);
      rotate(q, out, angles, first);
      rotate(k, k_cache, angles, first);
    }
    if (data.q != data.out) copy_from(2 * pairs, q, out);
    copy_from(2 * pairs, k, k_cache);
    copy_from(0, {problem_.v, data.v, token.batch, token.row},
              {problem_.v_cache, data.v_cache, token.page, token.slot});
  }

  /// Rotates so many pairs of each head as there are angles, from pair `first` on.
  void rotate(const TokenHeads& x, const TokenHeads& out, const Angles& angles,
              std::int64_t first) const {
    const std::int64_t count = angles.pairs;
    static_assert(sizeof(RowBuffer) >= 2 * row_capacity * sizeof(double));
    const DType accumulator = accumulator_of(problem_.q.dtype);
    // The values are one stretch of a head, or one in each half of it.
    const bool is_split = !problem_.interleaved && count < problem_.pairs();
    const std::int64_t begin = is_split ? first : 2 * first;
    const std::int64_t length = is_split ? count : 2 * count;
    const std::int64_t second = first + problem_.pairs();
    const bool is_direct =
        !is_split && accumulator == problem_.q.dtype && x.stride == 1 && out.stride == 1;
    RowBuffer buffer;
    std::byte* const half = buffer.data() + (count * bytes_of(accumulator));
    for (std::int64_t head = 0; head < x.heads; ++head) {
      if (is_direct) {
        rotate_(x.at(head, begin), &angles, out.at(head, begin));
        continue;
      }
      load_(x.at(head, begin), x.stride, length, buffer.data());
      if (is_split) load_(x.at(head, second), x.stride, length, half);
      rotate_(buffer.data(), &angles, buffer.data());
      store_(buffer.data(), length, out.at(head, begin), out.stride);
      if (is_split) store_(half, length, out.at(head, second), out.stride);
    }
  }

  void copy_from(std::int64_t place, const TokenHeads& x, const TokenHeads& out) const {
    for (std::int64_t head = 0; head < x.heads && place < x.size; ++head) {
      copy_(x.at(head, place), x.stride, x.size - place, out.at(head, place), out.stride);
    }
  }

  RopeProblem problem_;
  LoadRow load_;
  LoadRow load_angles_;
  StoreRow store_;
  CopyRow copy_;
  void (*find_if_above_one_)(Angles*);
  RotateRow rotate_;
};

Offer by_tokens(const RopeProblem& problem, const Planner& /*planner*/) {
  return offer<RopePlan>(problem);
}

}  // namespace

void add_rope_candidates(CandidateTable& table) {
  table.add<RopeProblem>({{"tokens", always, by_tokens}}, Serves::both);
}

}  // namespace gemmet::detail::cpu
