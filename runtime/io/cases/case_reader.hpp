// The reader behind read_case. docs/simulate.md lists its keys.
#pragma once

#include <utility>

#include "runtime/io/cases/case_file.hpp"
#include "runtime/io/cases/observed_frame.hpp"
#include "runtime/io/text/toml_table.hpp"

namespace ewald::simulate {

class CaseReader {
 public:
  /// `text`, if there is one, stands for the file's.
  CaseReader(const std::filesystem::path& file, SideFiles& side_files, const auto&... text)
      : root_(file, text...,
              {"title", "experiment", "beam", "crystal", "mosaic", "rotation", "structure_factors", "diffuse",
               "detector", "background", "readout", "pixels", "derivatives", "output", "likelihood"}),
        side_files_(side_files),
        case_{.file = file, .inputs = {file}} {}

  bool waits_for_engine() const;
  Case read() &&;
  double core_seconds(bool of_all_frames) &&;

 private:
  using List = diffraction::RowError::List;

  void read_all_but_tables();
  std::filesystem::path input(const TomlTable& table, std::string_view key);
  /// Reads a side file, whose own messages name only that file, and notes where its rows came from.
  template <class F>
  auto load(const F& read, std::optional<List> list = std::nullopt) {
    decltype(read()) content;
    case_.naming_files([&] { content = read(); });
    if (list) case_.origins[*list] = std::shared_ptr<const RowOrigin>(content, &content->origin);
    return content;
  }

  // In case_models.cpp.
  TomlTable experiment_table() const;
  const model::SpotModel* spot_model() const;
  void read_experiment();
  TomlTable beam_table() const;
  void read_beam();
  TomlTable crystal_table() const;
  void read_crystal();
  /// The sizes of the domains and the crystal, and the mosaic.
  void read_what_needs_cell();
  void read_exposure();
  /// In degrees, or 0. A sweep's rocking width is the turn about one axis.
  double listed_mosaic_spread() const;
  void read_mosaic();
  /// The experiment's scan, unless the case has angles of its own.
  void read_rotation();
  void read_scan();
  void read_frame_models();
  TomlTable detector_table() const;
  void read_detector();

  // In case_tables.cpp.
  void apply_b_factor();
  static std::vector<Mat3> read_point_group(const TomlTable& table);
  model::SpaceGroup read_space_group(const TomlTable& table) const;
  void read_symmetry(const TomlTable& table, ReflectionSource& source) const;
  TomlTable structure_factor_table() const;
  void read_model_keys(const TomlTable& table, ReflectionSource& source);
  void read_structure_factors();
  void read_diffuse();
  /// The file of pixels, and whether it lists shoeboxes.
  std::pair<std::filesystem::path, bool> pixel_file();
  void read_pixels();
  void read_request();
  TomlTable likelihood_table() const;
  void read_likelihood();
  FrameChoice choose_frame(const TomlTable& table, const std::filesystem::path& file) const;
  void read_observed_frame(const TomlTable& table, const std::filesystem::path& file, double sigma);

  TomlTable root_;
  SideFiles& side_files_;
  Case case_;
  bool is_estimate_ = false;
  std::shared_ptr<const model::Experiment> experiment_;
  std::size_t experiment_index_ = 0;
  bool reads_scan_ = false;
  bool has_incident_photons_ = false;
  bool has_shoeboxes_ = false;
  bool has_cell_ = false;  // From the experiment or the reflection file.
};

}  // namespace ewald::simulate
