#include "families/rope.hpp"

#include <gemmet/backward/indexing.hpp>
#include <gemmet/rope.hpp>

#include "core/dtypes.hpp"
#include "core/strides.hpp"
#include "ops/call.hpp"
#include "ops/checks.hpp"

namespace gemmet {
namespace detail {
namespace {

void check_form(const Operand& operand, std::string_view name, int rank, std::string_view form) {
  if (operand && operand.rank() != rank) {
    refuse(name, "needs shape {}, not {}", form, to_string(operand.shape));
  }
}

void check_rope_dtypes(const RopeProblem& problem, const Names<RopeProblem>& names) {
  const std::string_view q_name = names.q;
  const DType dtype = problem.q.dtype;
  check_real(problem.q, problem.name(), q_name);
  for (const auto& [operand, name] : {std::pair{&problem.k, names.k},
                                      {&problem.v, names.v},
                                      {&problem.out, names.out},
                                      {&problem.k_cache, names.k_cache},
                                      {&problem.v_cache, names.v_cache}}) {
    if (!*operand || operand->dtype == dtype) continue;
    refuse(name, "is {}, but {} is {}", to_string(operand->dtype), q_name, to_string(dtype));
  }
  const DType angles = problem.cos.dtype;
  if (angles != dtype && angles != accumulator_of(dtype)) {
    refuse("cos", "is {}, but {} of {} takes {}{}", to_string(angles), q_name, to_string(dtype),
           to_string(dtype), is_16_bit_float(dtype) ? " or f32" : "");
  }
  if (problem.sin.dtype != angles) {
    refuse("sin", "is {}, but cos is {}", to_string(problem.sin.dtype), to_string(angles));
  }
}

void check_rotation(const RopeProblem& problem, const Names<RopeProblem>& names) {
  const std::string_view q_name = names.q;
  check_form(problem.q, q_name, 4, "(B, heads, L, D)");
  check_form(problem.cos, "cos", 2, "(positions, R / 2)");
  if (problem.sin.shape != problem.cos.shape) {
    refuse("sin", "has shape {}, but cos has {}", to_string(problem.sin.shape),
           to_string(problem.cos.shape));
  }
  if (problem.pairs() > problem.q.size(3) / 2) {
    refuse("cos", "has {} angles a position, one a pair, but {} has a head size of {}",
           problem.pairs(), q_name, problem.q.size(3));
  }
  if (problem.out.shape != problem.q.shape) {
    refuse(names.out, "has shape {}, but {} has {}", to_string(problem.out.shape), q_name,
           to_string(problem.q.shape));
  }
}

void check_new_tokens(const RopeProblem& problem) {
  const Dims& q = problem.q.shape;
  const Dims& k = problem.k.shape;
  check_form(problem.k, "k", 4, "(B, Hkv, L, D)");
  check_form(problem.v, "v", 4, "(B, Hkv, L, Dv)");
  if (without(k, 1) != without(q, 1)) {
    refuse("k", "shape {} needs the batch, tokens and head size of q {}", to_string(k),
           to_string(q));
  }
  if (without(problem.v.shape, 3) != without(k, 3)) {
    refuse("v", "shape {} needs the batch, heads and tokens of k {}", to_string(problem.v.shape),
           to_string(k));
  }
  // A call with an empty out does nothing, which would lose these tokens.
  if (count_of(q) == 0 && (count_of(k) > 0 || count_of(problem.v.shape) > 0)) {
    refuse("q", "shape {} is empty, but there are tokens to append", to_string(q));
  }
  check_form(problem.query_starts, "query_starts", 1, "(B + 1)");
  if (!problem.query_starts) return;
  if (q[0] != 1) refuse("q", "needs a batch of 1 with query_starts, not {}", q[0]);
  if (problem.sequences() < 0) {
    refuse("query_starts", "is empty, but needs one entry more than there are sequences");
  }
}

void check_caches(const RopeProblem& problem) {
  const bool is_paged = problem.page_table.present;
  check_form(problem.page_table, "page_table", 2, "(B, pages)");
  check_form(problem.k_cache, "k_cache", 4,
             is_paged ? "(pages, Hkv, page size, D)" : "(B, Hkv, Lk, D)");
  const Dims& keys = problem.k_cache.shape;
  if (keys[1] != problem.k.size(1) || keys[3] != problem.k.size(3)) {
    refuse("k_cache", "shape {} needs the heads and head size of k {}", to_string(keys),
           to_string(problem.k.shape));
  }
  if (const Dims values{keys[0], keys[1], keys[2], problem.v.size(3)};
      problem.v_cache.shape != values) {
    refuse("v_cache", "has shape {}, but k_cache and v give {}", to_string(problem.v_cache.shape),
           to_string(values));
  }
  if (const std::int64_t count = is_paged ? problem.page_table.size(0) : keys[0];
      count != problem.sequences()) {
    refuse(is_paged ? "page_table" : "k_cache", "has {} sequences, but {} has {}", count,
           problem.query_starts ? "query_starts" : "q", problem.sequences());
  }
  if (std::int64_t capacity = 0;
      __builtin_mul_overflow(keys[2], problem.page_table.size(1), &capacity)) {
    refuse("page_table", "names more keys than can be counted");
  }
}

void broadcast_positions(RopeProblem& problem) {
  Operand& positions = problem.positions;
  const Dims tokens{problem.q.size(0), problem.q.size(2)};
  const std::optional<Dims> strides = broadcast_strides(positions.shape, positions.strides, tokens);
  if (!strides) {
    refuse("positions", "shape {} does not broadcast to (B, L), which is {}",
           to_string(positions.shape), to_string(tokens));
  }
  positions.shape = tokens;
  positions.strides = *strides;
}

/// With neither positions nor query_starts, every position is known before the work runs.
void check_default_positions(const RopeProblem& problem) {
  const std::int64_t tokens = problem.q.size(2);
  if (tokens > problem.cos.size(0)) {
    refuse("cos", "has {} positions, too few for {} tokens", problem.cos.size(0), tokens);
  }
  if (tokens > problem.position_bound()) {
    refuse(problem.page_table ? "page_table" : "k_cache",
           "has room for {} keys a sequence, too few for {} tokens", problem.capacity(), tokens);
  }
}

void reduce_rope(Request<RopeProblem>& request, const bool& interleaved) {
  RopeProblem& problem = request.problem;
  problem.interleaved = interleaved;
  check_rope_dtypes(problem, request.names);
  check_rotation(problem, request.names);
  if (problem.appends()) {
    check_new_tokens(problem);
    check_caches(problem);
  }
  if (problem.positions) {
    broadcast_positions(problem);
  } else if (!problem.query_starts) {
    check_default_positions(problem);
  }
}

void reduce_inverse_rope(Request<RopeProblem>& request, const bool& interleaved) {
  request.problem.inverse = true;
  reduce_rope(request, interleaved);
}

void rotate(Context& ctx, Reduce<RopeProblem, bool> reduce, const Names<RopeProblem>& names,
            Views<RopeProblem> views, const RopeOptions& options) {
  views.positions = address_or_null(options.positions);
  invocation(reduce, views, options.interleaved, no_values, names).run(ctx);
}

}  // namespace
}  // namespace detail

void rope(Context& ctx, const ConstView& x, const ConstView& cos, const ConstView& sin,
          const View& out, const RopeOptions& options) {
  using namespace detail;
  static constexpr Names<RopeProblem> names{
      .q = "x", .cos = "cos", .sin = "sin", .positions = "positions", .out = "out"};
  rotate(ctx, reduce_rope, names, {.q = &x, .cos = &cos, .sin = &sin, .out = &out}, options);
}

void rope_backward(Context& ctx, const ConstView& cos, const ConstView& sin, const ConstView& dout,
                   const View& dx, const RopeOptions& options) {
  using namespace detail;
  static constexpr Names<RopeProblem> names{
      .q = "dout", .cos = "cos", .sin = "sin", .positions = "positions", .out = "dx"};
  rotate(ctx, reduce_inverse_rope, names, {.q = &dout, .cos = &cos, .sin = &sin, .out = &dx},
         options);
}

void rope_and_append(Context& ctx, const ConstView& q, const ConstView& k, const ConstView& v,
                     const ConstView& cos, const ConstView& sin, const View& out,
                     const View& k_cache, const View& v_cache,
                     const RopeAndAppendOptions& options) {
  using namespace detail;
  invocation(reduce_rope,
             {&q, &k, &v, &cos, &sin, address_or_null(options.positions),
              address_or_null(options.page_table), address_or_null(options.query_starts), &out,
              &k_cache, &v_cache},
             options.interleaved)
      .run(ctx);
}

}  // namespace gemmet
