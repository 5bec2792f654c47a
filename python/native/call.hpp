#pragma once

#include <array>

#include "arrays.hpp"
#include "contexts.hpp"
#include "options.hpp"

namespace gemmet::python {

/// The arrays of one call from Python. It keeps them alive, and finds their device and stream.
class Call {
 public:
  ConstView input(Given value, std::string_view name) { return add(value, name, false); }
  View output(Given value, std::string_view name) { return add(value, name, true); }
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
  };

  /// The argument `out`, or for None a new array of the shape that `shape_of()` gives.
  template <class ShapeOf>
  View result(Given out, const ShapeOf& shape_of, const Like& like = Like{nullptr, true, nullptr}) {
    return out.is_none() ? returned(make(shape_of(), like), "out") : returned(out, "out");
  }
  /// The same, of the first array's shape.
  View result(Given out) {
    return result(out, [this] { return first().view.shape(); });
  }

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
  };

  const Entry& first() const { return *entries_[0]; }
  Array read(Given value, std::string_view name, bool is_written);
  View add(Given value, std::string_view name, bool is_written);
  View keep(Array&& array, std::string_view name, bool is_written);
  nb::object make(const Dims& shape, const Like& like) const;
  nb::object finish();

  static constexpr std::size_t max_arrays = 13;
  std::array<std::optional<Entry>, max_arrays> entries_;
  std::size_t count_ = 0;
  /// The first array that is on a GPU, with its device and its framework's current stream.
  const Entry* first_on_gpu_ = nullptr;
  Device device_ = Device::cpu();
  NativeStream stream_ = nullptr;
  nb::object result_ = nb::none();
  /// The last framework that was found not to be tracing.
  const Framework* untraced_ = nullptr;
};

}  // namespace gemmet::python
