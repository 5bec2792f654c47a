#include "backends/cpu/blas/candidates.hpp"
#include "backends/cpu/common/numbers.hpp"
#include "backends/cpu/common/parallel.hpp"

namespace gemmet::detail::cpu {
namespace {

template <class T>
class CopyTriangle final : public PlanFor<CopyTriangleProblem> {
 public:
  explicit CopyTriangle(const CopyTriangleProblem& problem) : PlanFor("loops"), problem_(problem) {}

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    const Operand& from = problem_.a;
    const Operand& to = problem_.out;
    const std::int64_t size = to.size(0);
    const std::int64_t skipped = problem_.triangle.is_unit ? 1 : 0;
    parallel_for(size, size, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t column = begin; column < end; ++column) {
        const auto [first, last] = problem_.triangle.is_upper
                                       ? std::pair{std::int64_t{0}, column - skipped}
                                       : std::pair{column + skipped, size - 1};
        for (std::int64_t row = first; row <= last; ++row) {
          const T value = reinterpret_cast<const T*>(
              arguments.data.a)[(row * from.stride(0)) + (column * from.stride(1))];
          reinterpret_cast<T*>(arguments.data.out)[(row * to.stride(0)) + (column * to.stride(1))] =
              from.conjugate != to.conjugate ? conjugated_if<true>(value) : value;
        }
      }
    });
  }

 private:
  CopyTriangleProblem problem_;
};

}  // namespace

Offer copy_triangle(const CopyTriangleProblem& problem, const Planner& /*planner*/) {
  return with_type(problem.out.dtype, [&]<class T>() { return offer<CopyTriangle<T>>(problem); });
}

}  // namespace gemmet::detail::cpu
