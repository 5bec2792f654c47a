#include <bit>
#include <gemmet/elementwise.hpp>

#include "core/conversion.hpp"
#include "core/dtypes.hpp"
#include "core/element_types.hpp"
#include "families/elementwise.hpp"
#include "ops/call.hpp"
#include "ops/checks.hpp"
#include "ops/scalars.hpp"

namespace gemmet {
namespace detail {
namespace {

Pattern pattern_of(std::complex<double> value, const View& out) {
  if (out.is_conjugate()) value = std::conj(value);
  return with_any_type(out.dtype(), [&]<class T>() {
    std::array<T, sizeof(Pattern) / sizeof(T)> elements;
    elements.fill(converted_on_host<T>(value));
    return std::bit_cast<Pattern>(elements);
  });
}

}  // namespace
}  // namespace detail

void fill(Context& ctx, const Scalar& value, const View& out) {
  using namespace detail;
  if (value.address() == nullptr) {
    return invocation(
               as_given<FillProblem>, {&out}, {},
               [&] {
                 return FillValues{pattern_of(element_of(value, "value", out, "out").value, out)};
               })
        .run(ctx);
  }
  if (out.layout().element_count() > 0) check_device(out.device(), ctx.device(), "out");
  const Factor factor = element_of(value, "value", out, "out");
  const ConstView element{value.device(), factor.address,
                          static_cast<std::size_t>(bytes_of(factor.dtype)),
                          Layout{factor.dtype, {}}};
  copy(ctx, (factor.conjugate ? element.conj() : element).broadcast_to(out.shape()), out);
}

}  // namespace gemmet
