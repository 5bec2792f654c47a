#include "ops/call.hpp"

#include "core/errors.hpp"
#include "core/overlap.hpp"
#include "core/strides.hpp"
#include "families/elementwise.hpp"
#include "ops/checks.hpp"

namespace gemmet::detail {
namespace {

/// Whether an input, once broadcast, is the output itself, and its role allows that.
bool is_in_place(const Role& role, const ConstView& input, const ConstView& out) {
  return role.is(Use::in_place) && input.data() == out.data() &&
         (role.is(Use::conjugate_in_place) || input.is_conjugate() == out.is_conjugate()) &&
         broadcast_strides(input.shape(), input.strides(), out.shape()) &&
         same_placement(input.broadcast_to(out.shape()).layout(), out.layout());
}

}  // namespace

void describe(Operand& operand, const Layout& layout, bool conjugate, const DeviceTraits& device) {
  // Where alignment makes no difference, every operand counts as aligned, and shares its plans.
  const std::size_t alignment = device.needs_alignment ? layout.alignment() : vector_bytes;
  operand.present = true;
  operand.dtype = layout.dtype();
  operand.conjugate = conjugate;
  operand.alignment = static_cast<std::uint8_t>(std::min<std::size_t>(alignment, vector_bytes));
  operand.shape = layout.shape();
  operand.strides = layout.strides();
}

void check_index_dtypes(const Problem& given, const std::string_view* names) {
  for (std::size_t i = 0; i < given.operand_count(); ++i) {
    const Operand& operand = given.operand(i);
    if (!operand || !given.family().roles[i].is(Use::indices)) continue;
    if (operand.dtype != DType::i32 && operand.dtype != DType::i64) {
      refuse(names[i], "must be i32 or i64, not {}", to_string(operand.dtype));
    }
  }
}

void check_outputs(const Problem& given, const std::string_view* names) {
  for (std::size_t i = 0; i < given.operand_count(); ++i) {
    const Operand& operand = given.operand(i);
    if (!operand || !given.family().roles[i].is(Use::written)) continue;
    check_writable({operand.dtype, operand.shape, operand.strides}, names[i]);
  }
}

bool is_idle(const Problem& given) {
  const Family& family = given.family();
  const auto is_empty = [&](std::size_t position) {
    const Operand& operand = given.operand(position);
    return !operand || count_of(operand.shape) == 0;
  };
  const std::optional<std::size_t> upstream = family.upstream();
  if (!upstream) return is_empty(family.output());
  for (std::size_t i = 0; i < family.roles.size(); ++i) {
    if (family.roles[i].is(Use::written) && !is_empty(i)) return is_empty(*upstream);
  }
  return true;
}

void zero_gradients(Context& ctx, const Family& family, const ConstView* const* views,
                    bool accumulate) {
  const auto for_each_fill = [&](const auto& visit) {
    for (std::size_t i = 0; i < family.roles.size(); ++i) {
      const Role& role = family.roles[i];
      if (views[i] == nullptr || !role.is(Use::written)) continue;
      if (accumulate && role.is(Use::accumulates)) continue;
      visit(invocation(as_given<FillProblem>, {views[i]}, {}, [] { return FillValues{}; }));
    }
  };
  // Whatever could refuse a later one does so before the first has written.
  for_each_fill([&](const auto& fill) { fill.reserve(ctx); });
  for_each_fill([&](const auto& fill) { fill.run(ctx); });
}

void bind_views(Device device, const Family& family, const ConstView* const* views,
                const std::string_view* names, AnyArguments& arguments) {
  const std::span roles = family.roles;
  for (std::size_t i = 0; i < roles.size(); ++i) {
    // An empty operand may have any address, and kernels know an absent one by its null.
    if (views[i] == nullptr || count_of(views[i]->shape()) == 0) continue;
    check_device(views[i]->device(), device, names[i]);
    arguments.data[i] = bytes_at(*views[i]);
  }
  // An operand may stand in place of the first output, not counting one that itself does.
  bool is_first = true;
  for (std::size_t out = 0; out < roles.size(); ++out) {
    if (!roles[out].is(Use::written)) continue;
    for (std::size_t i = 0; i < roles.size() && views[out] != nullptr; ++i) {
      if (views[i] == nullptr || (i >= out && roles[i].is(Use::written))) continue;
      const bool may_overwrite = is_first || roles[out].is(Use::overwrites);
      if (may_overwrite && is_in_place(roles[i], *views[i], *views[out])) continue;
      check_apart(views[i]->data(), views[i]->layout(), names[i], *views[out], names[out]);
    }
    is_first = is_first && roles[out].is(Use::in_place);
  }
}

}  // namespace gemmet::detail
