// Classifies images with timm's pretrained ResNet-50. On an NVIDIA GPU it is one CUDA graph.

#include <CLI/CLI.hpp>
#include <algorithm>
#include <chrono>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <nlohmann/json.hpp>
#include <numeric>

#include "common/download.hpp"
#include "network.hpp"
#include "picture.hpp"

namespace fs = std::filesystem;
namespace gm = gemmet;

namespace {

struct Options {
  std::vector<fs::path> pictures;
  fs::path tensor;
  fs::path weights;
  std::string device;
  std::string dtype;
  int timed_launches = 0;
  bool json = false;
};

gm::Tensor load_input(const Options& options) {
  if (options.tensor.empty()) return load_pictures(options.pictures);
  return Safetensors{options.tensor}.read("input");
}

fs::path downloaded_model() {
  fs::path folder = cache_folder("resnet50");
  if (!download("timm/resnet50.a1_in1k", "model.safetensors", folder / "model.safetensors")) {
    throw std::runtime_error(
        "curl could not download the weights; name their folder with --weights");
  }
  // timm's repository does not name ImageNet's classes.
  download("microsoft/resnet-50", "config.json", folder / "labels.json");
  return folder;
}

double microseconds_a_launch(gm::Context& ctx, const gm::Graph& graph, int launches) {
  const auto launch_all = [&] {
    for (int count = 0; count < launches; ++count) graph.launch(ctx);
    ctx.synchronize();
  };
  launch_all();  // A warm-up, so that the clocks settle.
  const auto start = std::chrono::steady_clock::now();
  launch_all();
  const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
  return time.count() / launches;
}

/// Keeps control characters in a file's text, such as escape sequences, from the terminal.
std::string printable(std::string text) {
  std::ranges::replace_if(text, [](char letter) { return letter < ' ' || letter > '~'; }, '?');
  return text;
}

void print_top_five(std::vector<float> scores, const nlohmann::json& labels) {
  gm::softmax(gm::default_context(gm::Device::cpu()), gm::View{scores}, gm::View{scores});
  std::vector<int> classes(scores.size());
  std::iota(classes.begin(), classes.end(), 0);
  std::ranges::stable_sort(classes, std::greater{}, [&](int index) { return scores[index]; });
  classes.resize(std::min<std::size_t>(classes.size(), 5));
  for (const int index : classes) {
    std::cout << std::setw(7) << 100 * scores[index] << "%  " << std::setw(3) << index << "  "
              << printable(labels.value(std::to_string(index), "")) << '\n';
  }
}

nlohmann::json load_labels(const fs::path& file) {
  std::ifstream stream{file};
  const auto config = nlohmann::json::parse(stream, nullptr, false);
  return config.contains("id2label") ? config["id2label"] : nlohmann::json::object();
}

void classify(const Options& options) {
  gm::Context ctx{options.device.empty() ? gm::devices().front()
                                         : gm::Device::parse(options.device)};
  const bool is_half =
      options.dtype.empty() ? ctx.device() != gm::Device::cpu() : options.dtype == "f16";
  const gm::Tensor pixels = load_input(options);
  const gm::Tensor input = ctx.upload(
      pixels, gm::Layout::channels_last(is_half ? gm::DType::f16 : gm::DType::f32, pixels.shape()));
  const fs::path folder = options.weights.empty() ? downloaded_model() : options.weights;
  const Network network{ctx, Safetensors{folder / "model.safetensors"}, input};

  const gm::Graph graph{ctx, [&] { network.run(); }};
  graph.launch(ctx);
  const gm::ConstView result = network.logits();
  std::vector logits(result.shape()[0], std::vector<float>(result.shape()[1]));
  for (int row = 0; row < std::ssize(logits); ++row) {
    ctx.download(result.slice(0, row, row + 1), gm::View{logits[row], {1, result.shape()[1]}});
  }
  nlohmann::json report{{"device", to_string(ctx.device())}, {"logits", logits}};
  if (options.timed_launches > 0) {
    report["us"] = microseconds_a_launch(ctx, graph, options.timed_launches);
  }
  if (options.json) {
    std::cout << report << '\n';
    return;
  }
  const nlohmann::json labels = load_labels(folder / "labels.json");
  std::cout << std::fixed << std::setprecision(2);
  for (std::size_t row = 0; row < logits.size(); ++row) {
    std::cout << (options.tensor.empty() ? options.pictures[row] : options.tensor).string() << '\n';
    print_top_five(logits[row], labels);
  }
  if (report.contains("us")) std::cout << report["us"].get<double>() << " us a batch\n";
}

}  // namespace

int main(int argc, char** argv) try {
  Options options;
  CLI::App app{"Prints ResNet-50's top five classes for each picture."};
  auto* const input = app.add_option_group("Input")->require_option(1);
  input->add_option("pictures", options.pictures, "JPEG or PNG files")->check(CLI::ExistingFile);
  input->add_option("--tensor", options.tensor, "A safetensors file with a normalised `input`");
  app.add_option("--weights", options.weights, "A folder with model.safetensors (else downloaded)");
  app.add_option("--device", options.device, "cpu or cuda[:N] (by default the best)");
  app.add_option("--dtype", options.dtype, "By default f16 on a GPU")
      ->check(CLI::IsMember({"f16", "f32"}));
  app.add_option("--time", options.timed_launches, "Time this many launches")
      ->check(CLI::PositiveNumber);
  app.add_flag("--json", options.json, "Print all the logits, as JSON");
  CLI11_PARSE(app, argc, argv);
  classify(options);
  if (!std::cout.flush()) throw std::runtime_error("standard output cannot be written");
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
