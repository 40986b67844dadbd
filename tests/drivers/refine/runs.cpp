#include "tests/drivers/refine/runs.hpp"

#include <charconv>
#include <cmath>
#include <sstream>
#include <stdexcept>

#include "tests/runtime/refine/errors.hpp"

namespace ewald::refine {

Words operator+(Words a, const Words& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Shots::Shots(int frames, const std::map<std::string, std::string>& changes) {
  std::string text = testing::read_text(testing::source_path("docs/examples/experiment.toml"));
  for (const auto& [key, value] : changes) {
    const std::size_t dot = key.find('.');
    const bool is_new = dot != std::string::npos;
    const std::size_t start = text.find(is_new ? "\n[" + key.substr(0, dot) : "\n" + key + " = ");
    const std::size_t end = text.find('\n', start + 1);
    text.replace(is_new ? end : start, is_new ? 0 : end - start, "\n" + key.substr(dot + 1) + " = " + value);
  }
  const testing::Outcome made =
      testing::run_driver({"ewald-pipeline", folder_.write("experiment.toml", text), "--model",
                           testing::source_path("docs/examples/helices.pdb"), "--frames", std::to_string(frames),
                           "--write-frames", "--reproducible", "-o", folder_.path()});
  if (made.status != 0) throw std::runtime_error(made.err);
}

std::string Shots::changed(const std::string& name,
                           const std::function<void(model::Experiment&, std::size_t)>& change) const {
  std::vector<model::Experiment> experiments = io::read_expt(folder_ / "truth.expt");
  for (std::size_t i = 0; i < experiments.size(); ++i) change(experiments[i], i);
  return folder_.write(name, io::format_expt(experiments));
}

std::string Shots::displaced() const {
  return changed("displaced.expt", [](model::Experiment& own, std::size_t i) {
    if (own.crystal) own.crystal = refine::displaced(*own.crystal, i);
  });
}

CrystalErrors median_errors(const std::string& experiments, const std::string& truth) {
  const std::vector<model::Experiment> found = io::read_expt(experiments), wanted = io::read_expt(truth);
  std::vector<double> turns, cells;
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    const model::Crystal own = found.at(i).crystal.value_or(model::Crystal{});
    const model::Crystal other = wanted[i].crystal.value_or(model::Crystal{});
    turns.push_back(orientation_error_deg(own, other));
    cells.push_back(cell_error_percent(own, other));
  }
  return {median(turns), median(cells)};
}

std::map<std::string, std::vector<double>> read_columns(const std::string& file) {
  std::map<std::string, std::vector<double>> columns;
  Words names;
  std::istringstream text(testing::read_text(file));
  for (std::string line; std::getline(text, line);) {
    std::istringstream cells(line);
    const bool is_header = names.empty();
    std::size_t column = 0;
    for (std::string cell; std::getline(cells, cell, ',');) {
      double number = NAN;
      std::from_chars(cell.data(), cell.data() + cell.size(), number);
      if (is_header) {
        names.push_back(cell);
      } else {
        columns[names.at(column++)].push_back(number);
      }
    }
  }
  return columns;
}

}  // namespace ewald::refine
