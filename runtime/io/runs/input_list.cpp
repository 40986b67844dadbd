#include "runtime/io/runs/input_list.hpp"

#include <cstdlib>
#include <fstream>
#include <stdexcept>
#include <string>

namespace ewald::io {

namespace fs = std::filesystem;

void add_to_input_list(std::span<const fs::path> inputs) {
  const char* const list = std::getenv(input_list_variable);
  if (list == nullptr || *list == '\0') return;
  std::ofstream out(list, std::ios::app);
  for (const fs::path& input : inputs) {
    if (!input.empty()) out << fs::absolute(input).string() + '\n' << std::flush;  // Whole lines, since ranks share it.
  }
  if (!out) throw std::runtime_error(std::string(input_list_variable) + ": " + list + " could not be written");
}

std::vector<fs::path> read_input_list(const fs::path& list) {
  std::vector<fs::path> inputs;
  std::ifstream in(list);
  for (std::string line; std::getline(in, line);) inputs.emplace_back(line);
  return inputs;
}

}  // namespace ewald::io
