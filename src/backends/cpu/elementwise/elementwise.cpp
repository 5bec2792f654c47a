// Element-wise problems on any strides, one row at a time.

#include <cstring>

#include "backends/cpu/common/convert.hpp"
#include "backends/cpu/common/epilogue.hpp"
#include "backends/cpu/common/function_plan.hpp"
#include "backends/cpu/common/traversal.hpp"
#include "backends/cpu/elementwise/candidates.hpp"
#include "core/dtypes.hpp"

namespace gemmet::detail::cpu {
namespace {

/// An input that may be smaller than out, or absent.
class PaddedInput {
 public:
  struct Row {
    const std::byte* first = nullptr;
    std::int64_t stride = 0;
    /// How many elements the input has. The rest of out's row is padding.
    std::int64_t count = 0;
  };

  explicit PaddedInput(const Operand& x) : x_(x) {}

  Row row_at(const std::byte* data, const Dims& index, int dim, std::int64_t count) const {
    if (!x_) return {};
    for (int each = 0; each < index.size(); ++each) {
      if (index[each] >= x_.shape[each]) return {};
    }
    return {data + (offset_of(index, x_.strides) * bytes_of(x_.dtype)), x_.strides[dim],
            std::min(x_.shape[dim] - index[dim], count)};
  }

 private:
  Operand x_;
};

/// Copies x, and pads out with a pattern. A fill is a copy with no x.
class CopyRows {
 public:
  CopyRows(const Operand& x, const Operand& out)
      : traversal_(x, out), x_(x), out_(out), copy_(row_copier(out.dtype)) {
    if (x && (x.dtype != out.dtype || x.conjugate != out.conjugate)) {
      load_ = converting_loader(x);
      store_ = converting_storer(intermediate_of(x.dtype), out);
    }
  }

  void operator()(const CopyArguments& arguments) const {
    run(arguments.data.x, arguments.data.out, Pattern{});
  }
  void operator()(const FillArguments& arguments) const {
    run(nullptr, arguments.data.out, arguments.pattern);
  }

 private:
  void run(const std::byte* x, std::byte* out, const Pattern& padding) const {
    const std::int64_t bytes = bytes_of(out_.dtype);
    const std::int64_t stride = out_.stride(traversal_.dim());
    traversal_.for_each_row([&](const Dims& index, std::int64_t count) {
      const PaddedInput::Row source = x_.row_at(x, index, traversal_.dim(), count);
      std::byte* const first = out + (offset_of(index, out_.strides) * bytes);
      if (source.count > 0 && store_ != nullptr) {
        RowBuffer values;
        load_(source.first, source.stride, source.count, values.data());
        store_(values.data(), source.count, first, stride);
      } else if (source.count > 0) {
        copy_(source.first, source.stride, source.count, first, stride);
      }
      if (source.count < count) {
        copy_(padding.data(), 0, count - source.count, first + (source.count * stride * bytes),
              stride);
      }
    });
  }

  RowTraversal traversal_;
  PaddedInput x_;
  Operand out_;
  CopyRow copy_;
  /// Null unless the copy converts.
  LoadRow load_ = nullptr;
  StoreRow store_ = nullptr;
};

/// Takes x as the accumulators of an epilogue.
class EpilogueRows {
 public:
  EpilogueRows(const Operand& x, const OutputOperands<Operand>& outputs, const Epilogue& epilogue,
               FirstStep first_step)
      : traversal_(x, outputs.out),
        x_(x),
        load_(x ? row_loader(x) : nullptr),
        epilogue_(outputs, accumulator_of(outputs.out.dtype), epilogue.activation, first_step),
        out_bytes_(bytes_of(outputs.out.dtype)),
        accumulator_bytes_(bytes_of(accumulator_of(outputs.out.dtype))),
        may_work_in_place_(x == outputs.out && x.stride(traversal_.dim()) == 1 &&
                           !is_16_bit_float(x.dtype) && !x.conjugate && !outputs.residual &&
                           epilogue.beta == ScalarUse::none) {}

  template <class P>
  void operator()(const ArgumentsFor<P>& arguments) const {
    run(arguments.data.x, EpilogueParams{arguments});
  }

 private:
  void run(const std::byte* x, const EpilogueParams& params) const {
    traversal_.for_each_row([&](const Dims& index, std::int64_t count) {
      const PaddedInput::Row source = x_.row_at(x, index, traversal_.dim(), count);
      const OutputRow row = epilogue_.row_at(index, traversal_.dim(), count);
      std::byte* const out = params.data.out + (row.offsets.out * out_bytes_);
      if (may_work_in_place_ && source.first == out) return epilogue_.apply(params, out, row);
      RowBuffer values;
      if (source.count > 0) load_(source.first, source.stride, source.count, values.data());
      std::memset(values.data() + (source.count * accumulator_bytes_), 0,
                  static_cast<std::size_t>((count - source.count) * accumulator_bytes_));
      epilogue_.apply(params, values.data(), row);
    });
  }

  RowTraversal traversal_;
  PaddedInput x_;
  LoadRow load_;
  RowEpilogue epilogue_;
  std::int64_t out_bytes_;
  std::int64_t accumulator_bytes_;
  /// Whether out, when it is x too, can serve as the accumulators' buffer.
  bool may_work_in_place_;
};

}  // namespace

Offer strided_copy(const CopyProblem& problem, const Planner& /*planner*/) {
  return offer_function<CopyProblem>("elementwise", CopyRows{problem.x, problem.out});
}

Offer strided_fill(const FillProblem& problem, const Planner& /*planner*/) {
  return offer_function<FillProblem>("elementwise", CopyRows{{}, problem.out});
}

Offer strided_epilogue(const EpilogueProblem& problem, const Planner& /*planner*/) {
  return offer_function<EpilogueProblem>(
      "elementwise", EpilogueRows{problem.x, output_operands(problem.named()), problem.epilogue,
                                  problem.x ? FirstStep::scale : FirstStep::none});
}

Offer strided_activation(const ActivateProblem& problem, const Planner& /*planner*/) {
  return offer_function<ActivateProblem>(
      "elementwise", EpilogueRows{problem.x, output_operands(problem.named()), problem.epilogue,
                                  FirstStep::activate_and_scale});
}

}  // namespace gemmet::detail::cpu
