// What a refinement against pixels starts from: shots, a reference and a spectrum.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/io/images/frame_list.hpp"
#include "runtime/refine/refine.hpp"
#include "runtime/workflow/context.hpp"
#include "runtime/workflow/frame_series.hpp"

namespace ewald::refine {

enum class Command : std::uint8_t { shots, geometry, amplitudes };

struct NamedPart {
  const char* name;
  Part part;
  bool is_relative = false, moves_panels = false;
};

inline constexpr std::array<NamedPart, 13> named_parts{{{"orientation", Part::orientation},
                                                        {"cell", Part::cell, true},
                                                        {"domain", Part::domain, true},
                                                        {"domain_shape", Part::domain_shape, true},
                                                        {"mosaic", Part::mosaic, true},
                                                        {"mosaic_shape", Part::mosaic_shape, true},
                                                        {"bandwidth", Part::bandwidth, true},
                                                        {"divergence", Part::divergence, true},
                                                        {"b_factor", Part::b_factor},
                                                        {"shift", Part::shift, false, true},
                                                        {"distance", Part::distance, false, true},
                                                        {"twist", Part::twist, false, true},
                                                        {"tilt", Part::tilt, false, true}}};

Restraints default_restraints(Command command);

/// The crystals of the experiment list whose frames were given, in the order of the frames.
class ShotList {
 public:
  /// Throws InputError, also for an experiment with a scan unless `options.are_stills`.
  ShotList(const std::vector<std::string>& frame_names, const io::FrameList::Options& options);
  /// From any stills that have a count. Each experiment has a crystal, and `frames` has the index of each one's frame.
  ShotList(workflow::FrameSeries stills, std::vector<model::Experiment> experiments,
           std::span<const std::size_t> frames);

  /// Only after the first constructor.
  io::FrameList& frames() { return *frames_; }
  std::size_t size() const { return shots_.size(); }
  const model::Experiment& experiment(std::size_t shot) const { return *shots_[shot].experiment; }
  const model::Crystal& crystal(std::size_t shot) const { return *shots_[shot].crystal; }
  io::FrameName frame_name(std::size_t shot) const;
  /// From 0, among its frame's.
  std::size_t crystal_number(std::size_t shot) const { return shots_[shot].place; }
  std::string describe(std::size_t shot) const;
  /// Looks for hot pixels, shadows and ice rings, which `read` then masks. Every rank calls it. Waits.
  model::Verdict mask_defects(const workflow::Context& context, const bragg::Masks& given);
  ShotFrame read(Engine& engine, std::size_t shot) const;

  /// Throws InputError unless all shots have the same.
  const model::Detector& common_detector() const;

 private:
  struct Entry {
    std::size_t frame, place;
    const model::Experiment* experiment;
    const model::Crystal* crystal;
  };

  void validate() const;

  std::string file_;
  std::unique_ptr<io::FrameList> frames_;  // Or else these two.
  workflow::FrameSeries stills_;
  std::vector<model::Experiment> experiments_;
  std::vector<Entry> shots_;
  bragg::FrameSource masked_{};  // Without a reader if there was no survey.
};

/// Entry by entry.
model::UnitCell median_cell(std::span<const model::Crystal> crystals);

struct ReferenceFile {
  std::filesystem::path file;
  std::vector<std::string> columns{};
  double d_min = 0, d_max = 0;  // As in Reference::Options.
  bool anomalous = false;       // For `amplitudes`: whether to keep Friedel mates apart.
};

/// These throw InputError, naming the file.
Reference read_reference(const ReferenceFile& given, Command command, const ShotList& shots);
std::vector<diffraction::Source> read_spectrum(const std::filesystem::path& file);

}  // namespace ewald::refine
