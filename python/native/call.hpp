#pragma once

#include <array>

#include "arrays.hpp"
#include "contexts.hpp"
#include "options.hpp"

namespace gemmet::python {

/// The arrays of one call from Python. It keeps them alive, and finds their device and stream.
class Call {
 public:
  /// A call by one of PyTorch's operators. An output that is True, or a dtype, is made.
  struct Kernel {};
  /// A call of the forward call's arguments, whose outputs are now read. The dictionary has "dout",
  /// and by such names as "dx" the arrays for the gradients that are wanted.
  struct Backward {
    Given gradients;
  };

  Call() = default;
  explicit Call(Kernel /*tag*/) : is_kernel_(true) {}
  explicit Call(Backward backward) : gradients_(backward.gradients) {}
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call();

  ConstView input(Given value, std::string_view name) { return add(value, name, false); }
  View output(Given value, std::string_view name) { return add(value, name, !is_backward()); }
  std::optional<ConstView> optional_input(Given value, std::string_view name);
  std::optional<View> optional_output(Given value, std::string_view name);

  /// An output that the call returns.
  View returned(Given value, std::string_view name) {
    result_ = nb::borrow(value);
    return output(value, name);
  }

  /// A number, or an array of one element. On a GPU that is read when the work runs.
  Scalar scalar(Given value, std::string_view name);
  /// The same for beta, which reads out and so needs one to be given.
  Scalar beta(Given value, Given out);

  /// How to make a result, which is of the first array's kind.
  struct Like {
    /// NumPy's name for a dtype other than the first array's.
    const char* dtype = nullptr;
    /// Whether it is channels-last if the first array is.
    bool keeps_format = true;
    /// A view of the result's rank, whose order in memory it takes in place of that.
    const ConstView* format = nullptr;
    /// An array whose kind and dtype it takes in place of the first's.
    const Array* kind = nullptr;
  };

  /// The output `value`, or for None a new array of the shape that `shape_of()` gives.
  template <class ShapeOf>
  View made_output(Given value, std::string_view name, const ShapeOf& shape_of, const Like& like) {
    return value.is_none() || is_wish(value) ? make(value, name, shape_of(), like)
                                             : output(value, name);
  }
  /// An optional output, which only a kernel may be asked to make.
  template <class ShapeOf>
  std::optional<View> side_output(Given value, std::string_view name, const ShapeOf& shape_of,
                                  const Like& like) {
    if (value.is_none()) return std::nullopt;
    return made_output(value, name, shape_of, like);
  }
  /// The array that was last read or made.
  const Array& last() const { return slots_[count_ - 1].entry; }

  /// The argument `out`, or for None a new array of the shape that `shape_of()` gives.
  template <class ShapeOf>
  View result(Given out, const ShapeOf& shape_of,
              const Like& like = Like{nullptr, true, nullptr, nullptr}) {
    const View view = made_output(out, "out", shape_of, like);
    result_ = last().owner;
    return view;
  }
  /// The same, of the first array's shape.
  View result(Given out) {
    return result(out, [this] { return first().view.shape(); });
  }

  bool is_backward() const { return gradients_.is_valid(); }
  /// In a backward call: the gradient that reaches an output, and the array for an input's.
  ConstView dout(const char* name = "dout") { return input(in_gradients(name), name); }
  std::optional<ConstView> upstream(const char* name) {
    return optional_input(in_gradients(name), name);
  }
  View dx(const char* name = "dx") { return add(in_gradients(name), name, true, true); }
  std::optional<View> gradient(const char* name) {
    return in_gradients(name).is_none() ? std::nullopt : std::optional{dx(name)};
  }

  /// Each array that was written, by its name.
  nb::dict written() const;

  /// Calls `work(context)` with the GIL released, and returns the result's array, if any.
  template <class Work>
  nb::object run(const Work& work) {
    {
      ContextLease lease{device_, stream_,
                         first_on_gpu_ != nullptr ? memory_of(*first_on_gpu_->framework) : nullptr};
      work(lease.context());
    }
    return finish();
  }

 private:
  struct Entry : Array {
    std::string_view name;
    bool is_written;
    /// Whether nothing can have saved it, so that its version need not change.
    bool is_new;
  };

  /// Room for an Entry. An optional would be filled with zeros, which takes a tenth of a small
  /// call.
  union Slot {
    Slot() {}   // NOLINT(modernize-use-equals-default): that would be deleted.
    ~Slot() {}  // NOLINT(modernize-use-equals-default)
    Slot(const Slot&) = delete;
    Slot& operator=(const Slot&) = delete;
    Entry entry;
  };

  std::span<const Slot> used() const { return std::span{slots_}.first(count_); }
  const Entry& first() const { return slots_[0].entry; }
  bool is_wish(Given value) const { return is_kernel_ && !is_array(value); }
  Given in_gradients(const char* name) const;
  View add(Given value, std::string_view name, bool is_written, bool is_new = false);
  View keep(Array&& array, std::string_view name, bool is_written, bool is_new = false);
  View make(Given wish, std::string_view name, const Dims& shape, const Like& like);
  nb::object finish();

  static constexpr std::size_t max_arrays = 24;
  std::array<Slot, max_arrays> slots_;
  std::size_t count_ = 0;
  /// The first array that is on a GPU, with its device and its framework's current stream.
  const Entry* first_on_gpu_ = nullptr;
  Device device_ = Device::cpu();
  NativeStream stream_ = nullptr;
  nb::object result_ = nb::none();
  bool is_kernel_ = false;
  Given gradients_;
};

/// How to make statistics of x: row-major, in its accumulator's dtype.
inline Call::Like statistics_like(const ConstView& x) {
  return {.dtype = x.dtype() == DType::f64 ? "float64" : "float32", .keeps_format = false};
}

}  // namespace gemmet::python
