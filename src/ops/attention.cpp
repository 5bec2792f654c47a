#include "ops/attention.hpp"

#include <cmath>

#include "core/dtypes.hpp"
#include "core/strides.hpp"
#include "ops/attention_checks.hpp"
#include "ops/checks.hpp"

namespace gemmet {
namespace detail {
namespace {

constexpr std::int64_t unbounded = AttentionProblem::unbounded;

/// Null where an operand is absent.
using Shapes = AttentionOperands<const Dims*>;

void check_rank(const Dims* shape, std::string_view name, int rank, std::string_view form) {
  if (shape == nullptr) return;
  if (shape->size() != rank) refuse(name, "needs shape {}, not {}", form, to_string(*shape));
  if (std::ranges::min(*shape) < 0) refuse(name, "{} has a negative size", to_string(*shape));
}

void check_heads(const Dims& q, const Dims& k, const Dims& v) {
  if (q[3] == 0) refuse("q", "shape {} has a head size of 0", to_string(q));
  if (k[3] != q[3]) refuse("k", "has a head size of {}, but q has {}", k[3], q[3]);
  if (k[1] == 0 ? q[1] != 0 : q[1] % k[1] != 0) {
    refuse("k", "has {} heads, which do not divide q's {}", k[1], q[1]);
  }
  if (v[1] != k[1] || v[2] != k[2]) {
    refuse("v", "shape {} needs the heads and keys of k {}", to_string(v), to_string(k));
  }
}

/// B, on which all operands that have it must agree.
class SequenceCount {
 public:
  std::int64_t value() const { return count_; }

  void add(std::int64_t count, std::string_view name, bool broadcasts) {
    if (count == 1 && broadcasts) return;
    if (!source_.empty() && count != count_) {
      refuse(name, "has {} sequences, but {} has {}", count, source_, count_);
    }
    count_ = count;
    source_ = name;
  }

  void add_starts(const Dims& starts, std::string_view name) {
    if (starts[0] == 0) refuse(name, "is empty, but needs one entry more than there are sequences");
    add(starts[0] - 1, name, false);
  }

 private:
  std::int64_t count_ = 1;
  std::string_view source_;
};

void check_packed(const Dims& shape, std::string_view name, std::string_view starts) {
  if (shape[0] != 1) refuse(name, "needs a batch of 1 with {}, not {}", starts, shape[0]);
}

std::int64_t count_sequences(const Shapes& shapes) {
  const Dims& k = *shapes.k;
  const Dims& v = *shapes.v;
  SequenceCount count;
  if (shapes.query_starts != nullptr) {
    check_packed(*shapes.q, "q", "query_starts");
    count.add_starts(*shapes.query_starts, "query_starts");
  } else {
    count.add((*shapes.q)[0], "q", true);
  }
  if (shapes.page_table != nullptr) {
    if (shapes.key_starts != nullptr) refuse("key_starts", "cannot be given with page_table");
    if (v[0] != k[0]) refuse("v", "has {} pages, but k has {}", v[0], k[0]);
    count.add((*shapes.page_table)[0], "page_table", true);
  } else if (shapes.key_starts != nullptr) {
    check_packed(k, "k", "key_starts");
    check_packed(v, "v", "key_starts");
    count.add_starts(*shapes.key_starts, "key_starts");
  } else {
    count.add(k[0], "k", true);
    count.add(v[0], "v", true);
  }
  return count.value();
}

/// Checks the shapes that decide out's, and returns B.
std::int64_t checked_sequences(const Shapes& shapes) {
  const bool is_paged = shapes.page_table != nullptr;
  check_rank(shapes.q, "q", 4, "(B, Hq, Lq, D)");
  check_rank(shapes.k, "k", 4, is_paged ? "(pages, Hkv, page size, D)" : "(B, Hkv, Lk, D)");
  check_rank(shapes.v, "v", 4, is_paged ? "(pages, Hkv, page size, Dv)" : "(B, Hkv, Lk, Dv)");
  check_rank(shapes.page_table, "page_table", 2, "(B, pages)");
  check_rank(shapes.query_starts, "query_starts", 1, "(B + 1)");
  check_rank(shapes.key_starts, "key_starts", 1, "(B + 1)");
  check_heads(*shapes.q, *shapes.k, *shapes.v);
  return count_sequences(shapes);
}

Dims shape_of_out(const Shapes& shapes, std::int64_t sequences) {
  const Dims& q = *shapes.q;
  return {shapes.query_starts != nullptr ? 1 : sequences, q[1], q[2], (*shapes.v)[3]};
}

void check_logit_dtype(const Operand& logits, std::string_view name, DType dtype,
                       std::string_view others = "") {
  if (!logits || logits.dtype == dtype || logits.dtype == accumulator_of(dtype)) return;
  refuse(name, "is {}, but q of {} takes {}{}{}", to_string(logits.dtype), to_string(dtype), others,
         to_string(dtype), is_16_bit_float(dtype) ? " or f32" : "");
}

void check_dtypes(const AttentionProblem& problem) {
  const DType dtype = problem.q.dtype;
  check_real(problem.q, "attention", "q");
  for (const auto& [operand, name] :
       {std::pair{&problem.k, "k"}, {&problem.v, "v"}, {&problem.out, "out"}}) {
    if (operand->dtype == dtype) continue;
    refuse(name, "is {}, but q is {}", to_string(operand->dtype), to_string(dtype));
  }
  if (problem.mask.dtype != DType::u8) {
    check_logit_dtype(problem.mask, "mask", dtype, "a boolean mask as u8, or an added one as ");
  }
  check_logit_dtype(problem.sinks, "sinks", dtype);
  if (problem.logsumexp && problem.logsumexp.dtype != accumulator_of(dtype)) {
    refuse("logsumexp", "is {}, but q of {} gives {}", to_string(problem.logsumexp.dtype),
           to_string(dtype), to_string(accumulator_of(dtype)));
  }
}

void broadcast(Operand& operand, std::string_view name, const Dims& shape, std::string_view form) {
  if (!operand) return;
  const std::optional<Dims> strides = broadcast_strides(operand.shape, operand.strides, shape);
  if (!strides) {
    refuse(name, "shape {} does not broadcast to {}, which is {}", to_string(operand.shape), form,
           to_string(shape));
  }
  operand.shape = shape;
  operand.strides = *strides;
}

void broadcast_batch(Operand& operand, std::int64_t sequences) {
  if (!operand || operand.shape[0] == sequences) return;
  operand.shape[0] = sequences;
  operand.strides[0] = 0;
}

void broadcast_inputs(AttentionProblem& problem, std::int64_t sequences) {
  broadcast_batch(problem.q, problem.out.size(0));
  broadcast_batch(problem.page_table, sequences);
  if (!problem.page_table && !problem.key_starts) {
    broadcast_batch(problem.k, sequences);
    broadcast_batch(problem.v, sequences);
  }
  if (std::int64_t keys = 0;
      __builtin_mul_overflow(problem.k.size(2), problem.page_table.size(1), &keys)) {
    refuse("page_table", "names more keys than can be counted");
  }
  broadcast(problem.mask, "mask", joined(part_of(problem.out.shape, 0, 3), {problem.keys()}),
            "(B, Hq, Lq, Lk)");
  broadcast(problem.lengths, "lengths", {sequences}, "(B)");
  if (problem.sinks && problem.sinks.shape != Dims{problem.query_heads()}) {
    refuse("sinks", "needs shape ({}), one logit a query head, not {}", problem.query_heads(),
           to_string(problem.sinks.shape));
  }
}

void check_output_shapes(const AttentionProblem& problem, const Dims& shape) {
  if (problem.out.shape != shape) {
    refuse("out", "has shape {}, but q {} and v {} give {}", to_string(problem.out.shape),
           to_string(problem.q.shape), to_string(problem.v.shape), to_string(shape));
  }
  if (!problem.logsumexp) return;
  if (problem.logsumexp.shape != part_of(shape, 0, 3)) {
    refuse("logsumexp", "needs shape {}, one value a query, not {}",
           to_string(part_of(shape, 0, 3)), to_string(problem.logsumexp.shape));
  }
  if (shape[3] == 0) refuse("v", "has a head size of 0, which gives no logsumexp");
}

/// Drops each bound that leaves no key out, so that a decoding step is not causal.
void set_band(AttentionProblem& problem, const AttentionSettings& settings) {
  if (settings.causal > Causal::bottom_right) {
    refuse("causal", "{} is no Causal", static_cast<int>(settings.causal));
  }
  const bool from_bottom_right = settings.causal != Causal::top_left;
  const std::int64_t last_query = problem.queries() - 1;
  const std::int64_t last_key = problem.keys() - 1;
  const std::int64_t after = settings.causal == Causal::none ? settings.after : 0;
  if (settings.before < (from_bottom_right ? last_key : last_query)) {
    problem.before = settings.before;
  }
  if (after < (from_bottom_right ? last_query : last_key)) problem.after = after;
  // The two forms agree where there are as many queries as keys, and the top left is the plainer.
  const bool is_square =
      last_query == last_key && !problem.lengths && !problem.query_starts && !problem.key_starts;
  problem.from_bottom_right = from_bottom_right && problem.is_banded() && !is_square;
}

std::int64_t checked_side(std::optional<std::int64_t> keys) {
  if (keys && *keys < 0) {
    refuse("window", "cannot keep {} keys; leave a side empty to have no bound there", *keys);
  }
  return keys.value_or(unbounded);
}

const Dims* shape_or_null(const std::optional<ConstView>& view) {
  return view ? &view->shape() : nullptr;
}

auto attention_invocation(const ConstView& q, const ConstView& k, const ConstView& v,
                          const View& out, const AttentionOptions& options) {
  return invocation(reduce_attention,
                    {&q, &k, &v, address_or_null(options.mask), address_or_null(options.sinks),
                     address_or_null(options.lengths), address_or_null(options.page_table),
                     address_or_null(options.query_starts), address_or_null(options.key_starts),
                     &out, address_or_null(options.logsumexp)},
                    attention_settings(options), [&] { return attention_values(q, options); });
}

}  // namespace

void reduce_attention(Request<AttentionProblem>& request, const AttentionSettings& settings) {
  AttentionProblem& problem = request.problem;
  check_dtypes(problem);
  const Shapes shapes = map_operands(
      problem.named(), [](const Operand& operand) { return operand ? &operand.shape : nullptr; });
  const std::int64_t sequences = checked_sequences(shapes);
  check_output_shapes(problem, shape_of_out(shapes, sequences));
  broadcast_inputs(problem, sequences);
  set_band(problem, settings);
  problem.has_softcap = settings.has_softcap;
  // With no keys there is nothing to time.
  request.reduced.may_tune =
      settings.may_tune && problem.keys() > 0 && count_of(problem.k.shape) > 0;
}

AttentionSettings attention_settings(const AttentionOptions& options) {
  const SlidingWindow window = options.window.value_or(SlidingWindow{});
  return {options.causal, checked_side(window.before), checked_side(window.after),
          options.softcap.has_value(), options.tune};
}

AttentionValues attention_values(const ConstView& q, const AttentionOptions& options) {
  const double scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(q.shape()[3])));
  if (!std::isfinite(scale)) refuse("scale", "must be finite, not {}", scale);
  check_range(scale, q.dtype(), "scale");
  if (!options.softcap) return {scale, 0};
  const double softcap = *options.softcap;
  if (!(softcap > 0) || std::isinf(softcap)) {
    refuse("softcap", "must be positive and finite, not {}", softcap);
  }
  check_range(softcap, q.dtype(), "softcap");
  // Kernels multiply by the quotient.
  const double quotient = scale / softcap;
  const bool is_f64 = q.dtype() == DType::f64;
  if (scale != 0 &&
      !(is_f64 ? std::isnormal(quotient) : std::isnormal(static_cast<float>(quotient)))) {
    refuse("softcap", "scale / softcap must be a normal {}, and {} / {} is not",
           is_f64 ? "f64" : "f32", scale, softcap);
  }
  return {scale, softcap};
}

Call check_attention(const ContextState& state, const ConstView& q, const ConstView& k,
                     const ConstView& v, const View& out, const AttentionOptions& options) {
  return attention_invocation(q, k, v, out, options).check(state);
}

}  // namespace detail

Dims attention_shape(const Dims& q, const Dims& k, const Dims& v, const AttentionOptions& options) {
  using namespace detail;
  const Shapes shapes{.q = &q,
                      .k = &k,
                      .v = &v,
                      .page_table = shape_or_null(options.page_table),
                      .query_starts = shape_or_null(options.query_starts),
                      .key_starts = shape_or_null(options.key_starts)};
  return shape_of_out(shapes, checked_sequences(shapes));
}

void attention(Context& ctx, const ConstView& q, const ConstView& k, const ConstView& v,
               const View& out, const AttentionOptions& options) {
  detail::attention_invocation(q, k, v, out, options).run(ctx);
}

}  // namespace gemmet
