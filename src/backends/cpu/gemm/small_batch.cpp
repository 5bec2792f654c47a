// A batch of small matrices, taken in groups that fit L1. An input that is not in the accumulator's
// dtype, or a B whose rows are not contiguous, is staged a group at a time, and so is C.

#include "backends/cpu/common/convert.hpp"
#include "backends/cpu/common/gemm_stages.hpp"
#include "backends/cpu/common/parallel.hpp"
#include "backends/cpu/gemm/candidates.hpp"
#include "backends/cpu/gemm/gemm_form.hpp"
#include "backends/cpu/gemm/kernels/narrowing.hpp"
#include "backends/cpu/gemm/kernels/small_kernels.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::cpu {
namespace {

/// The reals of a staged group of A, of B or of C.
constexpr std::int64_t group_capacity = 2048;

std::int64_t largest_matrix(const GemmForm& form) {
  return std::max({form.m * form.k, form.k * form.n, form.m * form.n}) *
         (is_complex(form.a.dtype) ? 2 : 1);
}

/// Sizes or strides along the innermost batch dimension, the rows and the columns.
using Axes = std::array<std::int64_t, 3>;

/// Calls `visit(index, count, position)` for runs that cover a dense group of `sizes`. A run
/// takes in the `merged` innermost axes.
template <class Visit>
void for_each_run(const Axes& sizes, int merged, const Visit& visit) {
  if (merged == 3) return visit(Axes{}, sizes[0] * sizes[1] * sizes[2], 0);
  const std::int64_t rows = merged == 2 ? 1 : sizes[1];
  const std::int64_t count = merged == 2 ? sizes[1] * sizes[2] : sizes[2];
  for (std::int64_t matrix = 0; matrix < sizes[0]; ++matrix) {
    for (std::int64_t row = 0; row < rows; ++row) {
      visit(Axes{matrix, row, 0}, count, ((matrix * rows) + row) * count);
    }
  }
}

/// How an operand lies along the three axes.
struct GroupLayout {
  GroupLayout() = default;
  GroupLayout(const Operand& operand, int row_dim)
      : strides{operand.rank() > 2 ? operand.stride(-3) : 0, operand.stride(row_dim),
                operand.stride(-3 - row_dim)} {
    if (!operand) return;
    const std::int64_t rows = operand.size(row_dim);
    const std::int64_t columns = operand.size(-3 - row_dim);
    // The stride of a single row or column means nothing, so it is made to fit.
    if (columns == 1) strides[2] = rows == 1 ? 1 : strides[1];
    if (rows == 1) strides[1] = columns * strides[2];
    merged = strides[1] != columns * strides[2] ? 1 : (strides[0] != rows * strides[1] ? 2 : 3);
  }

  std::int64_t offset(const Axes& index) const {
    return (index[0] * strides[0]) + (index[1] * strides[1]);
  }
  MatrixStrides in_bytes(std::int64_t bytes) const {
    return {strides[0] * bytes, strides[1] * bytes, strides[2] * bytes};
  }

  Axes strides{};
  /// How many of the innermost axes one stride runs through.
  int merged = 3;
};

/// Prefetches the matrices that follow a group's, if an operand's lie close together.
class NextMatrices {
 public:
  NextMatrices(const Operand& operand, std::int64_t rows_of_c)
      : strides_(operand.strides), element_bytes_(bytes_of(operand.dtype)) {
    const std::int64_t stride = operand.rank() > 2 ? operand.stride(-3) : 0;
    if (stride <= 0 || stride > 2 * operand.size(-2) * operand.size(-1)) return;
    matrix_bytes_ = stride * element_bytes_;
    share_bytes_ = divide_up(matrix_bytes_, rows_of_c);
  }

  Lookahead after(const std::byte* data, const Dims& index, std::int64_t count) const {
    return {data + (offset_of(index, strides_) * element_bytes_) + (count * matrix_bytes_),
            matrix_bytes_, share_bytes_};
  }

 private:
  Dims strides_;
  std::int64_t element_bytes_;
  std::int64_t matrix_bytes_ = 0;
  std::int64_t share_bytes_ = 0;
};

/// A or B, as the kernel takes it.
class SmallInput {
 public:
  SmallInput(const Operand& operand, int row_dim, bool needs_contiguous_rows)
      : operand_(operand),
        layout_(operand, row_dim),
        rows_(operand.size(row_dim)),
        columns_(operand.size(-3 - row_dim)),
        word_bytes_(bytes_of(accumulator_of(operand.dtype))),
        load_(row_loader(operand)),
        is_converted_(is_16_bit_float(operand.dtype) ||
                      (operand.conjugate && is_complex(operand.dtype))),
        is_staged_(is_converted_ ||
                   (needs_contiguous_rows && columns_ > 1 && layout_.strides[2] != 1)) {
    // A may be staged by columns, if that is how it lies.
    const GroupLayout other{operand, -3 - row_dim};
    if (is_staged_ && !needs_contiguous_rows && other.merged > layout_.merged) {
      is_staged_by_columns_ = true;
      layout_ = other;
      std::swap(rows_, columns_);
    }
  }

  MatrixStrides strides() const {
    if (!is_staged_) return layout_.in_bytes(word_bytes_);
    MatrixStrides dense{rows_ * columns_ * word_bytes_, columns_ * word_bytes_, word_bytes_};
    if (is_staged_by_columns_) std::swap(dense.row, dense.column);
    return dense;
  }

  /// `count` matrices from a batch index on.
  const std::byte* group(const std::byte* data, const Dims& index, std::int64_t count,
                         std::byte* buffer) const {
    const std::int64_t bytes = bytes_of(operand_.dtype);
    const std::byte* const first = data + (offset_of(index, operand_.strides) * bytes);
    if (!is_staged_) return first;
    if (!is_converted_) {
      word_bytes_ == 4 ? gather<float>(first, count, buffer) : gather<double>(first, count, buffer);
      return buffer;
    }
    for_each_run({count, rows_, columns_}, layout_.merged,
                 [&](const Axes& at, std::int64_t length, std::int64_t position) {
                   load_(first + (layout_.offset(at) * bytes), layout_.strides[2], length,
                         buffer + (position * word_bytes_));
                 });
    return buffer;
  }

 private:
  /// The batch is the innermost loop, as the only long one.
  template <class T>
  void gather(const std::byte* first, std::int64_t count, std::byte* buffer) const {
    const std::int64_t from_stride = layout_.strides[0];
    const std::int64_t to_stride = rows_ * columns_;
    T* to = reinterpret_cast<T*>(buffer);
    for (std::int64_t row = 0; row < rows_; ++row) {
      for (std::int64_t column = 0; column < columns_; ++column, ++to) {
        const T* const from = reinterpret_cast<const T*>(first) + (row * layout_.strides[1]) +
                              (column * layout_.strides[2]);
        for (std::int64_t at = 0; at < count; ++at) to[at * to_stride] = from[at * from_stride];
      }
    }
  }

  Operand operand_;
  GroupLayout layout_;
  std::int64_t rows_;
  std::int64_t columns_;
  std::int64_t word_bytes_;
  LoadRow load_;
  bool is_converted_;
  bool is_staged_;
  bool is_staged_by_columns_ = false;
};

class CpuSmallBatch final : public PlanFor<MatmulProblem> {
 public:
  CpuSmallBatch(const MatmulProblem& problem, const GemmForm& form, MultiplySmall multiply)
      : PlanFor("small_batch"),
        form_(form),
        multiply_(multiply),
        word_bytes_(bytes_of(accumulator_dtype(problem))),
        a_(form.a_of(problem.named()), form.row_dim(), false),
        b_(form.b_of(problem.named()), form.row_dim(), !is_complex(form.b.dtype)),
        outputs_(output_operands(problem.named())),
        layouts_(
            outputs_.map([&](const Operand& one) { return GroupLayout{one, form.row_dim()}; })),
        merged_(std::min({layouts_.out.merged, layouts_.bias.merged, layouts_.residual.merged})),
        writes_in_place_(!has_epilogue(problem) && !problem.out.conjugate &&
                         problem.out.dtype == accumulator_dtype(problem) &&
                         (form.n == 1 || layouts_.out.strides[2] == 1)),
        epilogue_(outputs_, accumulator_dtype(problem), problem.epilogue.activation),
        group_size_(group_capacity / largest_matrix(form)),
        next_{NextMatrices{problem.a, form.m}, {problem.b, form.m}, {problem.out, form.m}} {
    // The hardware's prefetchers keep up with tiny matrices and with AVX2, and a batch in L2 needs
    // none.
    const std::int64_t matrix_bytes = largest_matrix(form) * bytes_of(problem.a.dtype);
    prefetches_ = matrix_bytes >= 256 && count_of(form.batch) * matrix_bytes > 1 << 19 &&
                  has(InstructionSet::avx512);
    if (is_16_bit_float(problem.out.dtype) && is_bare(problem) && merged_ == 3 &&
        layouts_.out.strides[2] == 1) {
      narrow_ = contiguous_narrower(problem.out);
    }
  }

  std::size_t held_bytes() const override { return sizeof *this; }

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    const Dims& batch = form_.batch;
    const std::int64_t vectors =
        is_complex(form_.a.dtype) ? form_.n : divide_up<std::int64_t>(form_.n, 8);
    const std::int64_t cost = 16 + (form_.m * (form_.k + 4) * vectors);
    parallel_for(count_of(batch), 2 * cost, [&](std::int64_t begin, std::int64_t end) {
      while (begin < end) {
        const Dims index = index_at(begin, batch);
        const std::int64_t in_line = batch.size() > 0 ? batch[-1] - index[-1] : 1;
        const std::int64_t count = std::min({group_size_, in_line, end - begin});
        run_group(arguments, index, count);
        begin += count;
      }
    });
  }

 private:
  void run_group(const Arguments& arguments, const Dims& index, std::int64_t count) const {
    alignas(64) std::array<std::array<std::byte, group_capacity * sizeof(double)>, 3> buffers;
    const auto origin =
        outputs_.map([&](const Operand& one) { return one ? offset_of(index, one.strides) : 0; });
    const std::int64_t row_bytes = form_.n * word_bytes_;
    std::byte* const c =
        writes_in_place_ ? arguments.data.out + (origin.out * word_bytes_) : buffers[2].data();
    std::array<Lookahead, 3> ahead;
    if (prefetches_) {
      ahead = {next_[0].after(arguments.data.a, index, count),
               next_[1].after(arguments.data.b, index, count),
               next_[2].after(arguments.data.out, index, count)};
    }
    multiply_({count, form_.m, form_.n, form_.k,
               a_.group(form_.a_of(arguments.data), index, count, buffers[0].data()), a_.strides(),
               b_.group(form_.b_of(arguments.data), index, count, buffers[1].data()), b_.strides(),
               c,
               writes_in_place_ ? layouts_.out.in_bytes(word_bytes_)
                                : MatrixStrides{form_.m * row_bytes, row_bytes, word_bytes_},
               /*continues=*/false, prefetches_ ? ahead.data() : nullptr});
    if (writes_in_place_) return;
    if (narrow_ != nullptr) {
      return narrow_(c, count * form_.m * form_.n, arguments.data.out + (2 * origin.out), 1);
    }
    const EpilogueParams params{arguments};
    const auto strides = layouts_.map([](const GroupLayout& one) { return one.strides[2]; });
    for_each_run({count, form_.m, form_.n}, merged_,
                 [&](const Axes& at, std::int64_t length, std::int64_t position) {
                   const OutputOperands<std::int64_t> offsets{
                       origin.out + layouts_.out.offset(at), origin.bias + layouts_.bias.offset(at),
                       origin.residual + layouts_.residual.offset(at)};
                   epilogue_.apply(params, c + (position * word_bytes_),
                                   {offsets, strides, length});
                 });
  }

  GemmForm form_;
  MultiplySmall multiply_;
  std::int64_t word_bytes_;
  SmallInput a_;
  SmallInput b_;
  OutputOperands<Operand> outputs_;
  OutputOperands<GroupLayout> layouts_;
  int merged_;
  bool writes_in_place_;
  RowEpilogue epilogue_;
  std::int64_t group_size_;
  /// Of a, b and out.
  std::array<NextMatrices, 3> next_;
  bool prefetches_ = false;
  /// Where all that is left is to round a group into contiguous memory.
  StoreRow narrow_ = nullptr;
};

}  // namespace

bool suits_small_batch(const MatmulProblem& problem, const DeviceTraits& /*device*/) {
  const GemmForm form = row_major_form(problem);
  // The kernel's one running sum drifts, though by far less than a 16-bit out shows.
  const bool may_drift = is_16_bit_float(problem.out.dtype) && std::min(form.m, form.n) > 1;
  if (form.k > most_running_addends && !may_drift) return false;
  // The complex kernel is scalar.
  if (is_complex(form.a.dtype)) return problem.out.rank() > 2 && form.m * form.n <= 128 / form.k;
  // AMX is ahead only on whole tiles, as it takes the edges through a buffer.
  const bool has_amx = multiplies_narrow(form.a.dtype);
  if (has_amx && std::min({form.m, form.n, form.k}) >= 32) return false;
  // Packing transposes B by vectors, and staging by elements.
  if (form.n > 1 && form.b.line_stride != 1 && form.n * form.k >= (has_amx ? 1024 : 256)) {
    return false;
  }
  return problem.out.rank() > 2 || !is_left_to_openblas(problem);
}

Offer small_batch(const MatmulProblem& problem, const Planner& /*planner*/) {
  const GemmForm form = row_major_form(problem);
  if (largest_matrix(form) > group_capacity) return refusal("the matrices are not small");
  const MultiplySmall multiply = small_kernel_for(accumulator_dtype(problem), form.n);
  if (multiply == nullptr) return refusal("this processor has no such kernel");
  return offer<CpuSmallBatch>(problem, form, multiply);
}

}  // namespace gemmet::detail::cpu
