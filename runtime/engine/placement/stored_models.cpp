// A file has the lines "ewald-models 1", "release VERSION" and "hardware NAME", a line "FACTOR CODELET" for each
// codelet, and "end".
#include "runtime/engine/stored_models.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <fstream>
#include <random>
#include <stdexcept>

#include "runtime/engine/placement/model_folder.hpp"
#include "runtime/engine/placement/performance_model.hpp"

namespace ewald {
namespace {

namespace fs = std::filesystem;

constexpr std::uintmax_t max_bytes = 1 << 20;

fs::path file_for(std::string hardware) {
  std::ranges::replace_if(
      hardware, [](unsigned char letter) { return std::isalnum(letter) == 0; }, '-');
  return detail::models_root() / (hardware + ".models");
}

/// Returns the problem, if there is one.
std::string parse(std::istream& text, StoredModels& models) {
  std::string format, release, hardware;
  for (std::string* const line : {&format, &release, &hardware}) std::getline(text, *line);
  if (!format.starts_with("ewald-models ") || !hardware.starts_with("hardware ")) return "its header is damaged";
  models.hardware = hardware.substr(hardware.find(' ') + 1);
  if (format != "ewald-models 1" || release != "release " EWALD_VERSION) return "it is from another release's kernels";
  int number = 4;
  for (std::string line; std::getline(text, line); ++number) {
    if (line == "end") return {};
    double factor = 0;
    const auto [end, failure] = std::from_chars(line.data(), line.data() + line.size(), factor);
    if (failure != std::errc{} || *end != ' ') return fmt::format("line {} is damaged", number);
    if (!(factor >= detail::PerformanceModel::min_factor && factor <= detail::PerformanceModel::max_factor)) {
      return fmt::format("line {} has a factor that no measurement gives", number);
    }
    models.factors[end + 1] = factor;
  }
  return "it is cut short";
}

StoredModels read_models(const fs::path& file) {
  StoredModels models{file};
  std::error_code failure;
  if (!fs::exists(file, failure)) return models;
  std::ifstream text(file);
  models.problem = text && fs::file_size(file, failure) <= max_bytes ? parse(text, models) : "it cannot be read";
  if (!models.problem.empty()) models.factors.clear();
  return models;
}

}  // namespace

std::vector<StoredModels> inspect_models() {
  std::vector<StoredModels> all;
  for (const fs::directory_entry& entry : fs::directory_iterator(detail::models_root())) {
    if (entry.path().extension() == ".models") all.push_back(read_models(entry.path()));
  }
  std::ranges::sort(all, {}, &StoredModels::file);
  return all;
}

void reset_models() {
  for (const fs::directory_entry& entry : fs::directory_iterator(detail::models_root())) {
    if (entry.path().extension() == ".models" || fs::exists(entry.path() / "bus")) fs::remove_all(entry.path());
  }
}

StoredModels load_models(const std::string& hardware) {
  StoredModels models = read_models(file_for(hardware));
  models.hardware = hardware;
  return models;
}

void store_models(const std::string& hardware, const std::map<std::string, double>& factors) {
  const fs::path file = file_for(hardware);
  const fs::path draft = fmt::format("{}.{}", file.string(), std::random_device()());
  std::ofstream text(draft);
  text << "ewald-models 1\nrelease " EWALD_VERSION "\nhardware " << hardware << '\n';
  for (const auto& [codelet, factor] : factors) text << fmt::format("{:.4g} {}\n", factor, codelet);
  text << "end\n";
  text.close();
  std::error_code failure;
  if (text) fs::rename(draft, file, failure);
  if (text && !failure) return;
  fs::remove(draft, failure);
  throw std::runtime_error(file.string() + ": the models could not be stored");
}

}  // namespace ewald
