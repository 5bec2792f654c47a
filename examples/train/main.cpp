// Trains a small transformer to predict the next byte of a file. model.cpp is the network.

#include <CLI/CLI.hpp>
#include <chrono>
#include <cmath>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <nlohmann/json.hpp>
#include <numbers>
#include <random>

#include "adamw.hpp"
#include "model.hpp"

namespace fs = std::filesystem;
namespace gm = gemmet;

namespace {

struct Options {
  fs::path text;
  fs::path weights;
  fs::path save;
  std::string device;
  std::string dtype;
  Config config;
  int steps = 300;
  double rate = 3e-3;
  unsigned seed = 0;
  bool json = false;
};

std::string read_text(const fs::path& file, int context) {
  std::ifstream stream{file, std::ios::binary};
  std::ostringstream bytes;
  if (!stream) throw std::runtime_error(file.string() + ": cannot be opened");
  bytes << stream.rdbuf();
  if (std::ssize(bytes.view()) <= context) {
    throw std::runtime_error(file.string() + ": has " + std::to_string(bytes.view().size()) +
                             " bytes, and needs more than --context, " + std::to_string(context));
  }
  return std::move(bytes).str();
}

/// A linear warm-up over the first twentieth of the steps, and a cosine decay to a tenth.
double rate_at(int step, const Options& options) {
  const double warmth = std::min(1.0, 20.0 * step / options.steps);
  return options.rate * warmth *
         (0.55 + (0.45 * std::cos(std::numbers::pi * step / options.steps)));
}

void train(gm::Context& ctx, const std::string& text, Parameters& parameters,
           const Options& options) {
  const Config& config = options.config;
  const Model model{ctx, config, parameters};
  AdamW optimiser{ctx, parameters};
  std::optional<gm::Graph> graph;
  std::mt19937_64 generator{options.seed};
  const int report_every = options.json ? 1 : std::max(options.steps / 30, 1);
  std::vector<std::size_t> starts(config.batch);
  std::vector<std::int32_t> tokens;
  int reported = 0;
  auto since = std::chrono::steady_clock::now();
  for (int step = 1; step <= options.steps; ++step) {
    tokens.clear();
    for (std::size_t& start : starts) {
      start = generator() % (text.size() - config.context);
      for (const unsigned char byte : text.substr(start, config.context + 1)) {
        tokens.push_back(byte);
      }
    }
    ctx.copy(gm::ConstView{tokens, model.tokens().shape()}, model.tokens());
    optimiser.set_step(step, rate_at(step, options));
    if (graph) {
      graph->launch(ctx);
    } else {
      // Making the graph takes the first step.
      graph.emplace(ctx, [&] {
        model.differentiate();
        optimiser.update();
      });
    }
    // Reading the loss waits for the step, so `tokens` may change after it.
    const double loss = ctx.item(model.loss());
    if (!std::isfinite(loss)) {
      throw std::runtime_error("the loss of step " + std::to_string(step) +
                               " is not finite: lower --rate");
    }
    if (step > 1 && step % report_every != 0 && step < options.steps) continue;

    const auto now = std::chrono::steady_clock::now();
    const std::chrono::duration<double, std::milli> elapsed = now - std::exchange(since, now);
    const double each = elapsed.count() / (step - std::exchange(reported, step));
    if (options.json) {
      std::cout << nlohmann::json{{"step", step}, {"loss", loss}, {"ms", each}, {"starts", starts}};
    } else {
      std::cout << "step " << step << " of " << options.steps << ": loss " << std::fixed
                << std::setprecision(4) << loss << ", " << std::setprecision(2) << each
                << " ms a step";
    }
    std::cout << '\n' << std::flush;
  }
}

void run(Options options) {
  Config& config = options.config;
  if (config.width % (2 * config.heads) != 0) {
    throw std::runtime_error(
        "--width must be a multiple of twice --heads, as a head rotates in pairs");
  }
  if (std::isnan(options.rate)) throw std::runtime_error("--rate must be a number");
  // Found out now, and not after the training.
  const fs::path folder = options.save.empty() ? "." : fs::absolute(options.save).parent_path();
  if (!fs::is_directory(folder) || fs::is_directory(options.save)) {
    throw std::runtime_error(options.save.string() +
                             ": --save needs a file in a folder that exists");
  }
  if (fs::exists(options.save) && fs::equivalent(options.save, options.text)) {
    throw std::runtime_error(options.save.string() + ": --save would overwrite the text");
  }
  const std::string text = read_text(options.text, config.context);

  gm::Context ctx{options.device.empty() ? gm::devices().front()
                                         : gm::Device::parse(options.device)};
  const bool is_narrow =
      options.dtype.empty() ? ctx.device() != gm::Device::cpu() : options.dtype == "bf16";
  config.dtype = is_narrow ? gm::DType::bf16 : gm::DType::f32;
  Parameters parameters{ctx, config.parameters(), config.dtype};
  if (options.weights.empty()) {
    parameters.randomise(options.seed);
  } else {
    parameters.load(options.weights);
  }
  train(ctx, text, parameters, options);
  if (!options.save.empty()) parameters.save(options.save);
}

}  // namespace

int main(int argc, char** argv) try {
  Options options;
  Config& config = options.config;
  CLI::App app{"Trains a small transformer to predict the next byte of a text."};
  app.option_defaults()->always_capture_default();
  app.add_option("text", options.text, "The file to learn from")
      ->required()
      ->check(CLI::ExistingFile);
  app.add_option("--steps", options.steps)->check(CLI::Range(0, 1 << 30));
  app.add_option("--rate", options.rate, "The peak learning rate")->check(CLI::Range(0., 1.));
  app.add_option("--batch", config.batch, "The sequences of a step")->check(CLI::Range(1, 1 << 12));
  app.add_option("--context", config.context, "The bytes of each")->check(CLI::Range(1, 1 << 16));
  app.add_option("--layers", config.layers)->check(CLI::Range(1, 1 << 8));
  app.add_option("--width", config.width)->check(CLI::Range(2, 1 << 14));
  app.add_option("--heads", config.heads)->check(CLI::Range(1, 1 << 8));
  app.add_option("--seed", options.seed, "Of the first weights and of the batches");
  app.add_option("--weights", options.weights, "A safetensors file to start from");
  app.add_option("--save", options.save, "A safetensors file for the last weights");
  app.add_option("--device", options.device, "cpu or cuda[:N] (by default the best)");
  app.add_option("--dtype", options.dtype, "By default bf16 on a GPU, and else f32")
      ->check(CLI::IsMember({"bf16", "f32"}));
  app.add_flag("--json", options.json, "Print every step as a line of JSON");
  CLI11_PARSE(app, argc, argv);
  run(options);
  if (!std::cout.flush()) throw std::runtime_error("standard output cannot be written");
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
