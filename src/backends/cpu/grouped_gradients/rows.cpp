#include "backends/cpu/common/function_plan.hpp"
#include "backends/cpu/common/parallel.hpp"
#include "backends/cpu/common/simd.hpp"
#include "backends/cpu/grouped_gradients/arrays.hpp"
#include "backends/cpu/grouped_gradients/candidates.hpp"
#include "core/grouped_row_math.hpp"

namespace gemmet::detail::cpu {
namespace {

using grouped::List;
using grouped::Matrix;

template <class Real>
using Piece = GroupedRowPiece<Real, row_capacity>;

template <class Real>
GEMMET_INLINE void differentiate(const GroupedRowsProblem* problem, Piece<Real>* piece, Real weight,
                                 int count, Real* dweight) {
  *dweight += piece->differentiate(problem->activation.kind(),
                                   static_cast<Real>(problem->activation.parameter()),
                                   problem->z.present, weight, count);
}

template <class Real>
class RowsPass {
 public:
  RowsPass(const GroupedRowsProblem& problem, const GroupedRowsOperands<std::byte*>& data)
      : problem_(problem),
        take_(problem.take, data.take),
        put_(problem.put, data.put),
        used_(List{problem.ends, data.ends}.checked_end(problem.rows())),
        row_weights_(problem.row_weights, data.row_weights),
        x_(problem.x, data.x),
        dout_(problem.dout, data.dout),
        u_(problem.u, data.u),
        z_(problem.z, data.z),
        taken_(problem.taken, data.taken),
        du_{{{problem.du, data.du}, {problem.wide_du, data.wide_du}}},
        dz_{{{problem.dz, data.dz}, {problem.wide_dz, data.wide_dz}}},
        drow_weights_(problem.drow_weights, data.drow_weights) {
    const std::int64_t last_token = problem.x.size(0) - 1;
    const std::int64_t last_out = problem.dout.size(0) - 1;
    for (std::int64_t row = 0; row < used_; ++row) {
      if (take_[row] < 0 || take_[row] > last_token) {
        refuse_index(BadIndex::take, row, take_[row], 0, last_token);
      }
      if (put_[row] > last_out) refuse_index(BadIndex::put, row, put_[row], 0, last_out);
    }
  }

  void run(std::int64_t begin, std::int64_t end) const {
    Piece<Real> piece{};
    for (std::int64_t row = begin; row < end; ++row) {
      Real dweight = 0;
      if (problem_.accumulate) drow_weights_.load(row, 0, 1, &dweight);
      if (row < used_) {
        copy_row(row, piece);
        if (problem_.differentiates()) differentiate_row(row, piece, dweight);
      }
      drow_weights_.store(row, 0, 1, &dweight);
    }
  }

 private:
  void copy_row(std::int64_t row, Piece<Real>& piece) const {
    const std::int64_t k = problem_.taken.size(1);
    for (std::int64_t column = 0; column < k; column += row_capacity) {
      const std::int64_t count = std::min(row_capacity, k - column);
      if (put_[row] >= 0) x_.load(take_[row], column, count, piece.du);
      taken_.store(row, column, count, put_[row] >= 0 ? piece.du : zeros.data());
    }
  }

  void differentiate_row(std::int64_t row, Piece<Real>& piece, Real& dweight) const {
    const bool is_put = put_[row] >= 0;
    Real weight = 1;
    row_weights_.load(row, 0, 1, &weight);
    const std::int64_t n = problem_.dout.size(1);
    for (std::int64_t column = 0; column < n; column += row_capacity) {
      const std::int64_t count = std::min(row_capacity, n - column);
      if (is_put) {
        dout_.load(put_[row], column, count, piece.du);
        u_.load(row, column, count, piece.u);
        z_.load(row, column, count, piece.z);
        differentiate_(&problem_, &piece, weight, static_cast<int>(count), &dweight);
      }
      for (const Matrix& du : du_) du.store(row, column, count, is_put ? piece.du : zeros.data());
      for (const Matrix& dz : dz_) dz.store(row, column, count, is_put ? piece.dz : zeros.data());
    }
  }

  static constexpr std::array<Real, row_capacity> zeros{};

  const GroupedRowsProblem& problem_;
  List take_;
  List put_;
  std::int64_t used_;
  Matrix row_weights_;
  Matrix x_;
  Matrix dout_;
  Matrix u_;
  Matrix z_;
  Matrix taken_;
  /// Rounded, and wide.
  std::array<Matrix, 2> du_;
  std::array<Matrix, 2> dz_;
  Matrix drow_weights_;
  decltype(&differentiate<Real>) differentiate_ = dispatch_avx2<differentiate<Real>>();
};

template <class Real>
void run_pass(const GroupedRowsProblem& problem, const GroupedRowsArguments& arguments) {
  const RowsPass<Real> pass{problem, arguments.data};
  const std::int64_t cost =
      problem.taken.size(1) + (problem.differentiates() ? 4 * problem.dout.size(1) : 0);
  parallel_for(problem.rows(), cost, std::bind_front(&RowsPass<Real>::run, &pass));
}

}  // namespace

Offer differentiate_grouped_rows(const GroupedRowsProblem& problem, const Planner& /*planner*/) {
  return offer_function<GroupedRowsProblem>(
      "rows",
      std::bind_front(problem.x.dtype == DType::f64 ? run_pass<double> : run_pass<float>, problem));
}

}  // namespace gemmet::detail::cpu
