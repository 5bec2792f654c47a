#pragma once

#include <deque>
#include <functional>

#include "parameters.hpp"

struct Config {
  /// A token is a byte.
  static constexpr int vocabulary = 256;

  int layers = 4;
  int width = 128;
  int heads = 4;
  int batch = 16;
  int context = 128;
  gemmet::DType dtype = gemmet::DType::f32;

  std::vector<ParameterShape> parameters() const;
};

/// A causal transformer with RMS norms, rotary positions and a GELU. Its arrays are all allocated
/// as it is built, when each part puts its forward and its backward calls on a tape.
class Model {
 public:
  Model(gemmet::Context& ctx, const Config& config, Parameters& parameters);
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;
  ~Model() = default;

  /// `[batch, context + 1]` of i32. Each is predicted from those before it.
  gemmet::View tokens() const { return tokens_; }
  gemmet::View loss() const { return loss_; }
  /// Enqueues the loss, and every parameter's gradient.
  void differentiate() const;

 private:
  /// An activation `[tokens, columns]`, and its gradient.
  struct Value {
    gemmet::View data;
    gemmet::View gradient;
  };

  gemmet::View array(gemmet::DType dtype, const gemmet::Dims& shape);
  gemmet::View rows(std::int64_t columns);
  gemmet::View angles(double (*function)(double));

  Value embed();
  Value norm(const Value& x, const std::string& name, bool is_bypassed = true);
  Value linear(const Value& x, const std::string& name, const Value* residual = nullptr);
  Value expand(const Value& x, const std::string& name);
  Value attend(const Value& qkv);
  void predict(const Value& logits);

  gemmet::Context& ctx_;
  Config config_;
  Parameters& parameters_;
  std::deque<gemmet::Tensor> arrays_;
  gemmet::View tokens_;
  gemmet::View loss_;
  gemmet::View cos_;
  gemmet::View sin_;
  std::vector<std::function<void()>> forward_;
  std::vector<std::function<void()>> backward_;
};
