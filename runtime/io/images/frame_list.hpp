#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "runtime/io/dials/expt.hpp"
#include "runtime/io/images/listed_experiments.hpp"
#include "runtime/io/reflections/frame_output.hpp"

namespace ewald::io {

class GeomFile;

/// The frames of a run in the order of their numbers, each with its geometry and its crystals.
class FrameList {
 public:
  /// Both ends are included. A frame's number ends its name, or is its position in its master from 1.
  struct NumberRange {
    std::int64_t first = INT64_MIN, last = INT64_MAX;
    bool holds(std::int64_t number) const { return number >= first && number <= last; }
  };
  /// In degrees. A width of 0 makes stills.
  struct Oscillation {
    double width = 0;
    std::optional<double> start;  // Of the first frame of each series.
  };
  struct Options {
    std::filesystem::path experiment;  // DIALS's .expt, or CrystFEL's .geom.
    std::optional<double> gain;
    bool check_md5 = true;
    std::optional<std::pair<double, double>> trusted_range;
    bool are_stills = false;  // Whatever the headers say.
    GeometryOverrides geometry;
    std::optional<Oscillation> oscillation;
    NumberRange image_range;
    std::vector<NumberRange> excluded_images;
    std::string mask;  // As read_mask_file takes it.
  };

  /// A folder stands for its images, and no names at all for the experiment's.
  FrameList(const std::vector<std::string>& names, Options options);

  std::size_t size() const { return entries_.size(); }
  /// Of the first frame, or the limit if its header does not tell.
  std::size_t pixels() const;
  /// Also those that they link to, and the mask.
  std::vector<std::filesystem::path> files() const;
  FrameName name(std::size_t index) const;
  /// The file, and the frame if it has several.
  std::string describe(std::size_t index) const;
  /// Those of the experiment list that name this frame.
  std::vector<const model::Experiment*> experiments(std::size_t index) const;
  /// How many frames it will take of a master that is still growing, once that has so many.
  std::size_t count_selected(const std::filesystem::path& master, std::size_t frames) const;
  /// If the frames are those of one saved stream, as it gave them.
  std::optional<std::size_t> sampled_frames() const {
    const bool is_as_saved = files_.size() == 1 && files_[0].master && !options_.oscillation;
    return is_as_saved ? files_[0].master->sampled_frames : std::nullopt;
  }
  /// What the user should know of how the input was taken.
  const std::vector<std::string>& notes() const { return notes_; }

  /// Tells sweeps from stills, and looks at the first frame for read noise and gaps. Call it once, before notes().
  void inspect(Engine& engine);
  struct Sweep {
    model::Sweep scan;
    bool has_axis = true;
    const model::Experiment* experiment = nullptr;  // If the list describes this very sweep.
    /// One that is excluded has the index of the frame before it, and is read with every pixel masked.
    std::vector<std::size_t> frames;
  };
  /// Known after inspect(). None if the frames are stills.
  const std::vector<Sweep>& sweeps() const { return sweeps_; }
  /// Throws InputError if the frame's header has another start angle than the sweep.
  bragg::Frame read(Engine& engine, const Sweep& sweep, std::size_t place) const;

  /// Thread-safe. Whatever is wrong with one frame is a DamagedFrame.
  bragg::Frame read(Engine& engine, std::size_t index) const;

 private:
  struct Entry {
    std::uint32_t file, index;
    std::int64_t number;
    std::int64_t own_number = number;  // In its name or its file, also if the run numbers its frames anew.
  };

  void select_frames();
  bool is_excluded(std::int64_t number) const;
  void leave_out_repeats();
  void number_frames();
  /// Without the mask of the options.
  bragg::Frame read_frame(Engine& engine, std::size_t index, double* start_angle = nullptr) const;
  void correct_models(bragg::Frame& frame, const PixelScale& scale) const;
  void add_given_mask(bragg::Frame& frame) const;
  void inspect_pixels(std::size_t index, const bragg::Frame& frame);

  /// These are in sweep_list.cpp.
  using Indices = std::vector<std::size_t>;
  void find_sweeps();
  std::vector<Sweep> sweeps_of_master(const Indices& frames) const;
  std::vector<Sweep> sweeps_of_headers(const Indices& frames) const;
  void add_sweep(Sweep sweep);
  int number_in_sweep(std::size_t index) const;

  Options options_;
  std::optional<ListedExperiments> listed_;
  std::shared_ptr<const GeomFile> geom_;
  std::vector<FrameFile> files_;
  std::vector<std::int64_t> first_numbers_;  // Of each series, before any frames are left out.
  std::vector<Entry> entries_;
  std::vector<Sweep> sweeps_;
  bool is_renumbered_ = false;
  bool trusts_negative_pixels_ = false;
  PixelMask gaps_;
  std::vector<std::string> notes_;

  /// Frames share their device tables only if they share the very mask.
  mutable std::mutex mask_mutex_;
  mutable PixelMask given_mask_, last_own_mask_, last_union_, whole_mask_;
};

}  // namespace ewald::io
