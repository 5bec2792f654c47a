#pragma once

// How every operation gets from its caller's views to a running plan. An operation writes one
// function, its `reduce`, which checks shapes and dtypes and fills in a Problem. All else follows
// from its family's declaration.

#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "plan/key.hpp"
#include "runtime/context_state.hpp"

namespace gemmet::detail {

/// What the caller calls each operand, for messages.
template <class P>
using Names = P::template Operands<std::string_view>;
/// Null where an operand is absent.
template <class P>
using Views = P::template Operands<const ConstView*>;
template <class P>
using Layouts = P::template Operands<const Layout*>;

template <class P>
inline constexpr Names<P> declared_names = [] {
  Names<P> names;
  for (std::size_t i = 0; i < P::declared_family.roles.size(); ++i) {
    operand_at(names, i) = P::declared_family.roles[i].name;
  }
  return names;
}();

template <class T>
const T* address_or_null(const std::optional<T>& value) {
  return value ? &*value : nullptr;
}

/// A call's shapes and options, checked and reduced.
struct Reduced {
  /// Normalised. It is null when the output is empty, and there is nothing to do.
  std::shared_ptr<Problem> problem;
  Rebind rebind;
  bool may_tune = true;
};

/// The same with its data, ready to run.
struct Call {
  std::shared_ptr<Problem> problem;
  AnyArguments arguments;
  bool may_tune = true;
};

/// What an operation's `reduce` works on. It starts with the operands as they were passed.
template <class P>
struct Request {
  P problem;
  const Names<P>& names;
  const DeviceTraits& device;
  /// `reduce` sets `reduced.problem` only to have another family's problem run in place of P.
  Reduced reduced{};
  /// For a backward pass: all its gradients are 0, as they are when dout is empty.
  bool has_no_addends = false;
};

/// For an operation that has no options.
struct NoOptions {
  static std::tuple<> fields() { return {}; }
};

/// A plan is reused for all calls with the same `reduce`, layouts and options. So `reduce` is a
/// plain function, and can see nothing else. Options is anything that Key::add takes.
template <class P, class Options>
using Reduce = void (*)(Request<P>&, const Options&);

/// For an operation that takes any layouts, or has checked them already.
template <class P>
void as_given(Request<P>& /*request*/, const NoOptions& /*options*/) {}

void describe(Operand& operand, const Layout& layout, bool conjugate, const DeviceTraits& device);
/// These two check what the declaration asks of a problem's operands, as they were passed.
void check_index_dtypes(const Problem& given, const std::string_view* names);
void check_outputs(const Problem& given, const std::string_view* names);
/// Checks what only addresses can show, the devices and the overlaps, and fills `arguments.data`.
void bind_views(Device device, const Family& family, const ConstView* const* views,
                const std::string_view* names, AnyArguments& arguments);

/// Whether there is nothing for a plan to do, by the operands as they were passed.
bool is_idle(const Problem& given);
/// Fills an idle backward pass's gradients with zeros, but for those that accumulate.
void zero_gradients(Context& ctx, const Family& family, const ConstView* const* views,
                    bool accumulate);

template <class P>
P problem_of(const Views<P>& views, const DeviceTraits& device, bool batch_invariant = false) {
  P problem;
  problem.set_batch_invariant(batch_invariant);
  for (std::size_t i = 0; i < problem.operand_count(); ++i) {
    if (const ConstView* view = operand_at(views, i)) {
      describe(problem.operand(i), view->layout(), view->is_conjugate(), device);
    }
  }
  return problem;
}

/// Checks a request whose problem has the operands as they were passed. Returns the normalised
/// problem to run, which the request holds, or null if the output is empty.
template <class P, class Options>
Problem* check_and_reduce(Request<P>& request, Reduce<P, Options> reduce, const Options& options) {
  const P given = request.problem;
  check_index_dtypes(given, to_array(request.names).data());
  reduce(request, options);
  check_outputs(given, to_array(request.names).data());
  if (request.has_no_addends || is_idle(given)) return nullptr;
  Problem* const problem =
      request.reduced.problem ? request.reduced.problem.get() : &request.problem;
  problem->set_batch_invariant(given.batch_invariant);
  problem->normalise();
  return problem;
}

/// The same, for a caller that keeps the problem.
template <class P, class Options>
Reduced reduce_given(Reduce<P, Options> reduce, const P& given, const Options& options,
                     const Names<P>& names, const DeviceTraits& device) {
  Request<P> request{given, names, device};
  const Problem* const problem = check_and_reduce(request, reduce, options);
  if (problem == nullptr) return {};
  return {problem->clone(), request.reduced.rebind, request.reduced.may_tune};
}

/// One call of an operation. `values_of` gives the family's Values, and is called once the
/// operands have passed their checks.
template <class P, class Options, class ValuesOf>
struct Invocation {
  Reduce<P, Options> reduce;
  Views<P> views;
  Options options;
  ValuesOf values_of;
  const Names<P>& names;

  /// Checks it all, and runs nothing.
  Call check(const ContextState& state) const {
    const DeviceTraits& device = state.backend().traits();
    const P given = problem_of<P>(views, device, state.is_batch_invariant());
    const Reduced call = reduce_given(reduce, given, options, names, device);
    return {call.problem, bind(state, call.rebind), call.may_tune};
  }

  /// Takes the plan, its handles and its workspace, so that `run` will not fail for want of them.
  void reserve(Context& ctx) const {
    ContextState& state = ContextState::of(ctx);
    if (state.find_recent(key_of(state)) != nullptr) return;
    const Call call = check(state);
    if (call.problem) Submission{state}.plan_and_reserve(*call.problem, call.may_tune);
  }

  void run(Context& ctx) const {
    ContextState& state = ContextState::of(ctx);
    const Key key = key_of(state);
    const RecentPlan* const recent = state.find_recent(key);
    if (recent == nullptr) return run_anew(ctx, state, key);
    AnyArguments arguments = bind(state, recent->rebind);
    Submission{state}.run_unobserved(recent->operation, recent->plan, arguments);
  }

 private:
  Key key_of(const ContextState& state) const {
    Key key;
    key.add(reinterpret_cast<std::uintptr_t>(reduce));
    for (const ConstView* view : to_array(views)) key.add_view(view);
    key.add(options);
    key.add(state.workspace_limit());
    key.add(state.is_batch_invariant());
    return key;
  }

  AnyArguments bind(const ContextState& state, const Rebind& rebind) const {
    AnyArguments arguments;
    bind_views(state.backend().device(), P::declared_family, to_array(views).data(),
               to_array(names).data(), arguments);
    arguments.values.set<typename P::Values>(values_of());
    if (rebind) rebind(arguments);
    return arguments;
  }

  [[gnu::noinline]] void run_anew(Context& ctx, ContextState& state, const Key& key) const {
    const DeviceTraits& device = state.backend().traits();
    Request<P> request{problem_of<P>(views, device, state.is_batch_invariant()), names, device};
    Problem* const problem = check_and_reduce(request, reduce, options);
    const Reduced& call = request.reduced;
    AnyArguments arguments = bind(state, call.rebind);
    if (problem != nullptr) {
      Submission{state}.run_and_remember(key, *problem, call.rebind, arguments, call.may_tune);
    } else if constexpr (P::declared_family.upstream().has_value()) {
      bool accumulate = false;
      if constexpr (requires { request.problem.accumulate; }) {
        accumulate = request.problem.accumulate;
      }
      zero_gradients(ctx, P::declared_family, to_array(views).data(), accumulate);
    }
  }
};

inline constexpr auto no_values = [] { return NoValues{}; };

template <class P, class Options = NoOptions, class ValuesOf = decltype(no_values)>
auto invocation(Reduce<P, Options> reduce, const std::type_identity_t<Views<P>>& views,
                const std::type_identity_t<Options>& options = {}, ValuesOf values_of = {},
                const std::type_identity_t<Names<P>>& names = declared_names<P>) {
  return Invocation<P, Options, ValuesOf>{reduce, views, options, values_of, names};
}

/// Finds the plan of a checked call and runs it.
inline void submit(ContextState& state, Call call) {
  if (call.problem) Submission{state}.run(*call.problem, call.arguments, call.may_tune);
}

}  // namespace gemmet::detail
