#include "runtime/io/cases/case_file.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "runtime/io/cases/case_reader.hpp"

namespace ewald::simulate {

using namespace diffraction;

namespace {

void require_cheap_to_read_twice(const std::filesystem::path& file) {
  constexpr std::uintmax_t max_bytes = 2 << 20;
  std::error_code no_size;  // As of a pipe, which then counts as huge.
  if (std::filesystem::file_size(file, no_size) > max_bytes) throw InputError("it is not worth an estimate");
}

}  // namespace

bool CaseReader::waits_for_engine() const {
  return structure_factor_table().has("model") || likelihood_table().has("frame");
}

Case CaseReader::read() && {
  read_all_but_tables();
  read_structure_factors();
  if (!has_cell_) root_.fail("crystal.unit_cell", "missing");
  read_what_needs_cell();
  if (root_.has("diffuse")) read_diffuse();
  if (root_.has("pixels")) read_pixels();
  read_frame_models();
  apply_b_factor();
  if (root_.has("likelihood")) read_likelihood();
  case_.naming_files([&] { validate(case_.shot, case_.request); });
  return std::move(case_);
}

double CaseReader::core_seconds(bool of_all_frames) && {
  constexpr int usual_heavy_atoms = 10;
  constexpr std::size_t usual_refl_pixels = 100'000;
  is_estimate_ = true;
  read_all_but_tables();
  if (!has_cell_) case_.shot.crystal.unit_cell = {100, 100, 100, 90, 90, 90};  // It matters little.
  read_what_needs_cell();
  if (root_.has("diffuse")) read_diffuse();
  TableSizes sizes{.heavy_atoms = structure_factor_table().has("heavy_atoms") ? usual_heavy_atoms : 0};
  if (root_.has("pixels")) {
    const auto [file, are_boxes] = pixel_file();
    sizes.listed_pixels = names_refl(file) ? usual_refl_pixels : count_pixels(file, are_boxes, case_.shot.detector);
  }
  return diffraction::core_seconds(case_.shot, case_.request, sizes) *
         (of_all_frames ? case_.recording.sweep.frames : 1);
}

void CaseReader::read_all_but_tables() {
  if (root_.has("title")) case_.title = root_.text("title");
  if (root_.has("experiment")) read_experiment();
  for (const char* table : {"beam", "crystal", "structure_factors", "detector"}) {
    const bool is_implied = experiment_ != nullptr && std::string_view(table) != "structure_factors";
    if (!root_.has(table) && !is_implied) root_.fail(table, fmt::format("the table [{}] is missing", table));
  }
  read_beam();
  read_detector();
  case_.naming_files([&] { validate({}, case_.shot.detector); });  // Before long side files are read.
  read_request();
  read_crystal();
  read_rotation();
}

std::filesystem::path CaseReader::input(const TomlTable& table, std::string_view key) {
  const std::filesystem::path file = table.path(key);
  if (is_estimate_) require_cheap_to_read_twice(file);
  return case_.inputs.emplace_back(file);
}

void Case::naming_files(const std::function<void()>& call) const {
  try {
    try {
      call();
    } catch (const RowError& error) {
      const auto origin = origins.find(error.list());
      if (origin != origins.end()) origin->second->fail(error);
      throw InputError(
          fmt::format("{}: {}", error.list() == RowError::List::sources ? "beam" : "mosaic", error.cause()));
    }
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", file.string(), error.what()));
  }
}

Shot Case::shot_on(std::size_t frame) const {
  if (frame >= frames())
    throw InputError(fmt::format("the case has {} frames, so none has the index {}", frames(), frame));
  Shot later = shot;
  if (frame > 0) advance_to_frame(later, recording, frame);
  return later;
}

std::optional<Case> read_case_without_waiting(const std::filesystem::path& file, SideFiles& side_files) {
  CaseReader reader(file, side_files);
  if (reader.waits_for_engine()) return std::nullopt;
  return std::move(reader).read();
}

Case read_case(const std::filesystem::path& file, SideFiles& side_files) { return CaseReader(file, side_files).read(); }

Case read_case(const std::filesystem::path& name, std::string_view text, SideFiles& side_files) {
  return CaseReader(name, side_files, text).read();
}

double core_seconds_of_cases(std::span<const std::string> files, double enough, bool of_all_frames) try {
  constexpr std::size_t max_samples = 16;
  const std::size_t samples = std::min(files.size(), max_samples);
  SideFiles side_files({});
  double seconds = 0;
  for (std::size_t i = 1; i <= samples && seconds <= enough; ++i) {
    const std::string& file = files[i * files.size() / samples - 1];
    require_cheap_to_read_twice(file);
    seconds += CaseReader(file, side_files).core_seconds(of_all_frames) * static_cast<double>(files.size()) /
               static_cast<double>(samples);
  }
  return seconds;
} catch (const InputError&) {
  return HUGE_VAL;
}

}  // namespace ewald::simulate
