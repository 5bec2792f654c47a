#include "diversion.hpp"

#include <algorithm>
#include <unordered_map>
#include <vector>

namespace gemmet::python {
namespace {

/// As `tensor_kind` in _frameworks.py numbers them.
enum class TensorKind : std::uint8_t { none, plain, dispatching };

/// The GIL guards the table.
TensorKind kind_of(PyObject* value) {
  if (value == Py_None || PyBool_Check(value) || PyLong_CheckExact(value) ||
      PyFloat_CheckExact(value) || PyUnicode_CheckExact(value)) {
    return TensorKind::none;
  }
  static auto* const known = new std::unordered_map<PyObject*, TensorKind>;
  const nb::handle type = Given{value}.type();
  // A call's arrays are mostly of one type.
  static std::pair<PyObject*, TensorKind> last;
  if (last.first == type.ptr()) return last.second;
  if (const auto found = known->find(type.ptr()); found != known->end()) {
    last = *found;
    return last.second;
  }
  const auto kind = static_cast<TensorKind>(
      nb::cast<int>(nb::module_::import_("gemmet._frameworks").attr("tensor_kind")(type)));
  // The type is kept alive, so that no other takes its address.
  known->try_emplace(type.inc_ref().ptr(), kind);
  return kind;
}

bool says_yes(const nb::object& probe) {
  return PyObject_IsTrue(checked(PyObject_CallNoArgs(probe.ptr())).ptr()) != 0;
}

class TorchState {
 public:
  /// Never destroyed, as Python may have been finalised by the time that statics are.
  static const TorchState& get() {
    // The import may release the GIL, so a static's own guard could deadlock.
    static const TorchState* state = nullptr;
    if (state == nullptr) state = new TorchState{nb::module_::import_("gemmet._torch.private")};
    return *state;
  }

  bool requires_grad(Given tensor) const { return nb::getattr(tensor, requires_grad_).is(Py_True); }
  bool is_autocast() const { return says_yes(is_autocast_); }
  bool is_grad_enabled() const { return says_yes(is_grad_enabled_); }

  bool is_unusual(Given tensor) const {
    return std::ranges::any_of(probes_, says_yes) || nb::getattr(tensor, is_meta_).is(Py_True) ||
           nb::cast<int>(nb::getattr(forward_ad_, dual_level_)) >= 0;
  }

 private:
  explicit TorchState(const nb::module_& hooks)
      : is_grad_enabled_(hooks.attr("torch").attr("is_grad_enabled")),
        is_autocast_(hooks.attr("is_any_autocast_enabled")),
        forward_ad_(hooks.attr("forward_ad")),
        dual_level_(hooks.attr("DUAL_LEVEL")) {
    const nb::object probes = hooks.attr("PROBES");
    for (const nb::handle probe : probes) probes_.push_back(nb::borrow(probe));
  }

  nb::object is_grad_enabled_;
  nb::object is_autocast_;
  nb::object forward_ad_;
  nb::object dual_level_;
  nb::handle requires_grad_ = PyUnicode_InternFromString("requires_grad");
  nb::handle is_meta_ = PyUnicode_InternFromString("is_meta");
  std::vector<nb::object> probes_;
};

}  // namespace

Diversion diversion_of(Arguments arguments, bool may_cast) {
  Diversion diversion;
  const TorchState* torch = nullptr;
  for (PyObject* const argument : arguments) {
    const TensorKind kind = kind_of(argument);
    if (kind == TensorKind::none) continue;
    if (torch == nullptr) {
      torch = &TorchState::get();
      diversion.is_unusual = torch->is_unusual(argument);
      diversion.is_autocast = may_cast && torch->is_autocast();
    }
    diversion.is_unusual = diversion.is_unusual || kind == TensorKind::dispatching;
    diversion.needs_grad = diversion.needs_grad || torch->requires_grad(argument);
  }
  diversion.needs_grad = diversion.needs_grad && torch->is_grad_enabled();
  return diversion;
}

bool has_symbols(Arguments arguments) {
  const auto is_symbol = [](PyObject* value) {
    return std::string_view{Py_TYPE(value)->tp_name} == "SymInt";
  };
  return std::ranges::any_of(arguments, [&](PyObject* argument) {
    if (!PyTuple_Check(argument) && !PyList_Check(argument)) return is_symbol(argument);
    const auto count = static_cast<std::size_t>(PySequence_Fast_GET_SIZE(argument));
    return std::ranges::any_of(Arguments{PySequence_Fast_ITEMS(argument), count}, is_symbol);
  });
}

}  // namespace gemmet::python
