#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <iostream>
#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "lists/built_in.hpp"
#include "lists/csv_list.hpp"

namespace gemmet::tools {
namespace {

struct CommandLine {
  std::optional<std::string> file;
  std::optional<std::string> device;
  std::optional<std::string> dtype;
  std::optional<std::string> layout;
  bool json = false;
};

int bench(const CommandLine& line) {
  Overrides overrides;
  if (line.dtype) overrides.dtype = parse_dtype(*line.dtype);
  if (line.layout) overrides.channels_last = *line.layout == "nhwc";
  const Device device = line.device ? Device::parse(*line.device) : devices().front();
  return bench_command(
      line.file ? read_list_file(*line.file, overrides) : built_in_list(device, overrides), device,
      line.json);
}

int run(int argc, char** argv) {
  CLI::App app{"Matrix products and convolutions in one call, on NVIDIA GPUs and the CPU",
               "gemmet"};
  app.set_version_flag("--version", GEMMET_VERSION);
  app.require_subcommand(1);
  CommandLine line;
  const auto add_command = [&](const char* name, const char* description) {
    CLI::App* const command = app.add_subcommand(name, description);
    command->add_flag("--json", line.json, "Print JSON alone");
    return command;
  };
  constexpr const char* file_help = "A CSV list of problems, or - for standard input";
  CLI::App* const info =
      add_command("info", "Show the devices and libraries, and why any is missing");
  CLI::App* const problems = add_command("problems", "Show the distinct problems in a list");
  problems->add_option("FILE", line.file, file_help)->required();
  CLI::App* const timing =
      add_command("bench", "Check each problem, and time it against the vendor's default");
  timing->add_option("FILE", line.file,
                     file_help + std::string{"; by default, layers of ResNet-50, GPT-2 and Llama"});
  timing->add_option("--device", line.device, "cpu, cuda[:N] or rocm[:N]; by default, the best");
  timing->add_option("--dtype", line.dtype,
                     "Run every problem as f16, bf16, f32, f64, c64 or c128");
  timing->add_option("--layout", line.layout, "Run every convolution and layer in this layout")
      ->check(CLI::IsMember({"nchw", "nhwc"}));

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? status_fine : status_bad_usage;
  }
  if (info->parsed()) return info_command(line.json);
  if (problems->parsed()) {
    return problems_command(read_list_file(line.file.value_or("-"), {}), line.json);
  }
  return bench(line);
}

}  // namespace

void print_json(const nlohmann::ordered_json& json) {
  fmt::print("{}\n", json.dump(2, ' ', false, nlohmann::ordered_json::error_handler_t::replace));
}

}  // namespace gemmet::tools

int main(int argc, char** argv) {
  namespace tools = gemmet::tools;
  const auto report = [](const char* message, int status) {
    std::cerr << "gemmet: " << message << '\n';
    return status;
  };
  try {
    const int status = tools::run(argc, argv);
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
      return report("cannot write to standard output", tools::status_failure);
    }
    return status;
  } catch (const gemmet::InvalidArgument& error) {
    return report(error.what(), tools::status_bad_usage);
  } catch (const std::exception& error) {
    return report(error.what(), tools::status_failure);
  }
}
