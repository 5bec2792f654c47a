#pragma once

#include <filesystem>
#include <gemmet/gemmet.hpp>
#include <map>
#include <string>
#include <vector>

struct ParameterShape {
  std::string name;
  gemmet::Dims shape;
  /// Of the normal distribution that it starts from.
  float mean = 0;
  float deviation = 0;
};

/// All parameters end to end, so that an optimiser's step is a few calls whatever their number.
/// They and their gradients are f32, and the model reads a copy if it has 16 bits.
class Parameters {
 public:
  Parameters(gemmet::Context& ctx, std::vector<ParameterShape> shapes, gemmet::DType dtype);

  void randomise(unsigned seed);
  void load(const std::filesystem::path& file);
  void save(const std::filesystem::path& file);

  /// Enqueues the copy that `operator[]` gives views of.
  void round();
  gemmet::View operator[](const std::string& name);
  gemmet::View gradient(const std::string& name) { return part(gradients_, name); }

  gemmet::View all() { return values_; }
  gemmet::View all_gradients() { return gradients_; }
  /// The matrices come first, and have so many elements.
  std::int64_t matrix_elements() const { return matrix_elements_; }

 private:
  struct Place {
    std::int64_t offset;
    ParameterShape parameter;
  };

  gemmet::View part(const gemmet::View& whole, const std::string& name) const;

  gemmet::Context& ctx_;
  std::map<std::string, Place> places_;
  std::int64_t matrix_elements_ = 0;
  gemmet::Tensor values_;
  gemmet::Tensor gradients_;
  std::optional<gemmet::Tensor> rounded_;
};
